#include "cuda/nccl_handle.hpp"

#include <cstring>
#include <thread>

#include "cuda/calls.hpp"

namespace draftgraph::on_cuda {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

NcclHandle::NcclHandle(const std::string& id, const Place& place,
                       std::chrono::milliseconds deadline,
                       const std::function<void()>& keep_waiting)
    : place_(place), deadline_(deadline) {
  ncclUniqueId unique{};
  if (id.size() != sizeof(unique)) {
    fail(ErrorCode::InvalidInput, "an NCCL id has ", sizeof(unique), " bytes, not ", id.size());
  }
  std::memcpy(&unique, id.data(), sizeof(unique));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    call(
        "connecting to the other ranks",
        [&] {
          return nccl_.init_rank(&communicator_, place.world_size, unique, place.rank, &config);
        },
        keep_waiting);
  } catch (...) {
    abort();
    close();
    throw;
  }
}

NcclHandle::NcclHandle(const LentNccl& lent, std::chrono::milliseconds deadline)
    : communicator_(static_cast<ncclComm_t>(lent.communicator)),
      deadline_(deadline),
      lenders_abort_(lent.abort) {
  if (communicator_ == nullptr || !lent.abort) {
    fail(ErrorCode::InvalidInput, "a LentNccl needs a communicator, and a way to abort it");
  }
  if (nccl_.user_rank(communicator_, &place_.rank) != ncclSuccess ||
      nccl_.count(communicator_, &place_.world_size) != ncclSuccess ||
      nccl_.device(communicator_, &place_.device) != ncclSuccess) {
    fail(ErrorCode::InvalidInput, "the lent communicator is not ready for use by NCCL ",
         nccl_.description);
  }
}

NcclHandle::~NcclHandle() { close(); }

void NcclHandle::close() noexcept {
  if (!aborted_ && !lenders_abort_) {
    // An abort could drop data that a peer has yet to receive, so it is the second choice.
    try {
      call("finishing", [&] { return nccl_.finalize(communicator_); });
      end_in_background([destroy = nccl_.destroy, ours = communicator_] { destroy(ours); });
    } catch (...) {
      abort();
    }
  }
  // NCCL has been known to hang here. Its thread is then left behind.
  if (ended_.valid()) ended_.wait_for(deadline_);
}

void NcclHandle::end_in_background(std::function<void()> end) {
  std::packaged_task<void()> task([device = place_.device, end = std::move(end)] {
    cudaSetDevice(device);
    end();
  });
  ended_ = task.get_future();
  std::thread(std::move(task)).detach();
}

// ncclCommAbort ends the kernels at once, but returns only when no graph holds the communicator.
void NcclHandle::abort() noexcept {
  if (aborted_.exchange(true)) return;
  // A call that holds the lock for long is blocked behind the kernels, and needs the abort most.
  const std::unique_lock lock(in_use_, 1s);
  if (lenders_abort_) return end_in_background(lenders_abort_);
  end_in_background([abort = nccl_.abort, ours = communicator_] { abort(ours); });
}

std::optional<ncclResult_t> NcclHandle::unless_aborted(const std::function<ncclResult_t()>& use) {
  const std::scoped_lock lock(in_use_);
  if (aborted_) return {};
  return use();
}

ncclResult_t NcclHandle::state() const {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = nccl_.get_async_error(communicator_, &state);
  return asked == ncclSuccess ? state : asked;
}

bool NcclHandle::has_failed() {
  const std::unique_lock lock(in_use_, std::try_to_lock);
  if (!lock || aborted_) return aborted_;
  const ncclResult_t now = state();
  return now != ncclSuccess && now != ncclInProgress;
}

void NcclHandle::call(const char* what, const std::function<ncclResult_t()>& start,
                      const std::function<void()>& keep_waiting) {
  const OnDevice on(place_.device);
  check(on.status(), what, place_.device);
  const Clock::time_point began = Clock::now();
  std::optional<ncclResult_t> result = unless_aborted(start);
  // Even a call that says it has succeeded may still be enqueueing, on a thread of NCCL's.
  if (result == ncclSuccess) result = ncclInProgress;
  while (result == ncclInProgress && Clock::now() - began < deadline_) {
    result = unless_aborted([&] { return state(); });
    if (result != ncclInProgress || Clock::now() - began < 1ms) continue;
    if (keep_waiting) keep_waiting();
    std::this_thread::sleep_for(200us);
  }
  if (result == ncclSuccess) return;
  const std::string who = concat("rank ", place_.rank, ": NCCL on device ", place_.device);
  if (!result) fail(ErrorCode::PeerFailure, who, " was aborted while ", what);
  if (result == ncclInProgress) {
    abort();
    fail(ErrorCode::Timeout, who, " was still ", what, " after ", deadline_.count(), " ms");
  }
  const std::string detail = nccl_.last_error(nullptr);
  fail(ErrorCode::Device, who, " failed while ", what, ": ",
       detail.empty() ? nccl_.error_string(*result) : detail);
}

void NcclHandle::all_reduce(cudaStream_t stream, float* values, std::size_t count) {
  call("starting an all-reduce", [&] {
    return nccl_.all_reduce(values, values, count, ncclFloat, ncclSum, communicator_, stream);
  });
}

void NcclHandle::all_gather(cudaStream_t stream, const void* mine, void* all, std::size_t bytes) {
  call("starting an all-gather",
       [&] { return nccl_.all_gather(mine, all, bytes, ncclChar, communicator_, stream); });
}

}  // namespace draftgraph::on_cuda
