#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "draftgraph/swap_space.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph {

// One reservation of a SwapSpace, with the buffers that were cut from it and their host copy.
class MappedChunk : public std::enable_shared_from_this<MappedChunk> {
 public:
  struct Use {
    Purpose purpose = Purpose::Weights;
    Contents contents = Contents::Changing;
    std::function<std::vector<Buffer>(const Buffer&)> in_use;  // of a pool
  };

  // Reserves at least `bytes`, and maps nothing yet.
  MappedChunk(const Rank& rank, std::size_t bytes, Use use,
              std::shared_ptr<const std::atomic<bool>> asleep);
  ~MappedChunk();
  MappedChunk(const MappedChunk&) = delete;
  MappedChunk& operator=(const MappedChunk&) = delete;

  bool can_take(std::size_t bytes, const Use& use) const noexcept;
  // Zeroed on the rank's stream.
  Buffer take(Rank& rank, std::size_t bytes);

  void save(Rank& rank, bool pin);
  // Nothing may be using it.
  void unmap() noexcept;
  // Maps, and enqueues what puts the saved contents back.
  void restore(Rank& rank);
  // Once they are back. A pool's copy is of no further use.
  void finish_restoring() noexcept;
  Buffer host_copy(const Buffer& buffer) const;

 private:
  struct SavedPart {
    Buffer on_device;  // it does not keep the chunk alive
    Buffer on_host;
  };

  Buffer used() const { return Buffer::borrow(base_, used_, device_); }

  std::shared_ptr<Driver> driver_;
  int device_;
  std::size_t size_;
  Use use_;
  std::shared_ptr<const std::atomic<bool>> asleep_;
  std::byte* base_;
  std::size_t used_ = 0;
  bool is_mapped_ = false;
  std::vector<std::shared_ptr<void>> charges_;
  std::vector<SavedPart> saved_;
};

}  // namespace draftgraph
