#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "cuda/nccl_endings.hpp"
#include "cuda/nccl_library.hpp"
#include "draftgraph/group_settings.hpp"

namespace draftgraph::on_cuda {

// An ncclComm_t, made non-blocking here or lent, that no call waits on past a deadline. Whatever
// graphs use it must have been destroyed before it is.
class NcclHandle {
 public:
  struct Place {
    int rank = 0;
    int world_size = 1;
    int device = 0;

    bool operator==(const Place&) const = default;
  };

  // Collective. It calls `keep_waiting`, which may throw, while it waits.
  NcclHandle(const std::string& id, const Place& place, std::chrono::milliseconds deadline,
             const std::function<void()>& keep_waiting);
  NcclHandle(const LentNccl& lent, std::chrono::milliseconds deadline);
  ~NcclHandle();
  NcclHandle(const NcclHandle&) = delete;
  NcclHandle& operator=(const NcclHandle&) = delete;

  const Place& place() const noexcept { return place_; }

  // These return once the work is on the stream, so the stream can be used or its capture ended.
  void all_reduce(cudaStream_t stream, float* values, std::size_t count);
  void all_gather(cudaStream_t stream, const void* mine, void* all, std::size_t bytes);

  // Any thread may call these, and neither waits for a peer.
  bool has_failed();
  void abort() noexcept;

 private:
  void call(const char* what, const std::function<ncclResult_t()>& start,
            const std::function<void()>& keep_waiting = {});
  std::optional<ncclResult_t> unless_aborted(const std::function<ncclResult_t()>& use);

  const NcclLibrary& nccl_ = NcclLibrary::get();
  ncclComm_t communicator_ = nullptr;
  Place place_;
  std::chrono::milliseconds deadline_;
  std::function<void()> lenders_abort_;  // empty for our own
  std::timed_mutex in_use_;
  std::atomic<bool> aborted_ = false;
  std::shared_ptr<NcclEndings> endings_;
};

}  // namespace draftgraph::on_cuda
