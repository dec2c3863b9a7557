#pragma once

#include "core/call.hpp"
#include "model/graphs.hpp"

namespace draftgraph::mock {

// Stream capture as CUDA does it. Which of several faults a call returns, and which captures it
// invalidates on the way, follow what an H100 was recorded doing.
class Captures {
 public:
  Captures(Graphs& graphs, Reporter& reporter) : graphs_(graphs), reporter_(reporter) {}

  void begin(Call& call, Stream& stream, CaptureMode mode);
  GraphPtr end(Call& call, Stream& stream);
  void stream_destroyed(Call& call, Stream& stream);

  // For a capturing stream.
  static void require_active(const Stream& stream);
  static void add(Stream& stream, WorkPtr work);
  static void follow(Stream& stream, const CapturePoint& point);
  // Handles the wait and returns true if the stream or the event is in a capture.
  bool wait(Call& call, Stream& stream, const Event& event);

  // Each refuses the call if an open capture forbids it, and invalidates that capture.
  void check_unsafe_call(Call& call);
  void check_device_wait(Call& call, int device);
  void check_not_captured(Call& call, const Stream& stream);
  void check_not_captured(Call& call, const Event& event, bool invalidates = true);
  void check_legacy_use(Call& call, const Stream& legacy, rules::Breach kind);
  bool is_legacy_blocked(int device) const { return !blocking_on(device).empty(); }

  // Refuses, with a finding, an event that no stream can wait for any more.
  void check_not_left_over(Call& call, const Event& event, const Stream* waiter);
  // Reports and refuses the call. The captures are invalidated.
  [[noreturn]] void breach(Call& call, Status status, rules::Breach breach,
                           const std::vector<Capture*>& captures, std::string_view what,
                           rules::Place also = {});

  bool is_capturing(const HostThread& thread) const { return rules_.is_capturing(thread.number); }
  void note_eager_work(Call& call, std::string_view op, const Stream& stream);

 private:
  template <typename Predicate>
  std::vector<Capture*> open_where(const Predicate& matches) const;
  std::vector<Capture*> blocking_on(int device) const;
  static void admit(const std::shared_ptr<Capture>& capture, Stream& stream, std::string history,
                    const CallSite* site);
  void check_joined(Call& call, Capture& capture, const Stream& origin);
  void close(Capture& capture);
  void discard(Capture& capture);

  Graphs& graphs_;
  Reporter& reporter_;
  rules::ObservedRules rules_;
  std::vector<std::shared_ptr<Capture>> open_;
  std::uint64_t count_ = 0;
};

}  // namespace draftgraph::mock
