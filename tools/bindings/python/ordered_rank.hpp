// A rank whose calls stay in order, whichever streams Python gives them.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "bindings/member.hpp"
#include "bindings/python/tensor_import.hpp"

namespace draftgraph::python {

// Call it without Python's lock.
class OrderedRank {
 public:
  OrderedRank(std::shared_ptr<RankGroup> group, int index);
  ~OrderedRank();
  OrderedRank(const OrderedRank&) = delete;
  OrderedRank& operator=(const OrderedRank&) = delete;

  std::shared_ptr<RankGroup> group() const noexcept { return member_.group(); }
  const std::shared_ptr<Rank>& rank() const noexcept { return member_.rank(); }

  // Runs `call`, which puts work on the tensors' stream: after whatever makes them, and after the
  // rank's last call. A virtual device finishes it at once, since CPU tensors wait for nothing.
  void enqueue(TensorImport& tensors, const std::function<void()>& call);
  // Makes `stream` wait for the rank's last call. Any thread may.
  void lend_results(StreamView stream);

  // Run `call`, which works on the rank's own stream, after the rank's last call.
  void alone(const std::function<void()>& call);
  void collectively(const std::function<void()>& call);

  // An engine's work is in flight between its calls, and shares the rank's scratch. So while one
  // has the rank, the calls above are refused.
  void lend_to_engine();
  void take_back_from_engine() noexcept { has_engine_ = false; }

 private:
  struct Held {
    Event until;
    std::vector<std::shared_ptr<void>> tensors;
  };

  std::unique_lock<std::recursive_mutex> claim();
  void mark_last_call(TensorImport& tensors);

  Member member_;
  std::recursive_mutex in_use_;
  std::atomic<bool> has_engine_ = false;
  Event last_call_;
  std::atomic<void*> last_stream_;
  Event produced_;
  std::deque<Held> held_;
};

}  // namespace draftgraph::python
