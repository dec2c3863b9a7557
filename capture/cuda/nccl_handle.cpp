#include "cuda/nccl_handle.hpp"

#include <cstring>
#include <thread>

#include "cuda/calls.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::on_cuda {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = NcclLibrary::get().get_async_error(communicator, &state);
  return asked == ncclSuccess ? state : asked;
}

// An abort could drop data that a peer has yet to receive, so it is the second choice.
void finish(ncclComm_t communicator, std::chrono::milliseconds deadline) {
  const NcclLibrary& nccl = NcclLibrary::get();
  const Clock::time_point limit = Clock::now() + deadline / 2;
  ncclResult_t result = nccl.finalize(communicator);
  if (result == ncclSuccess) result = state_of(communicator);
  for (; result == ncclInProgress && Clock::now() < limit; result = state_of(communicator)) {
    std::this_thread::sleep_for(200us);
  }
  (result == ncclSuccess ? nccl.destroy : nccl.abort)(communicator);
}

}  // namespace

NcclHandle::NcclHandle(const std::string& id, const Place& place,
                       std::chrono::milliseconds deadline,
                       const std::function<void()>& keep_waiting)
    : place_(place), deadline_(deadline), endings_(NcclEndings::of(id, deadline)) {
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
    throw;
  }
}

NcclHandle::NcclHandle(const LentNccl& lent, std::chrono::milliseconds deadline)
    : communicator_(static_cast<ncclComm_t>(lent.communicator)),
      deadline_(deadline),
      lenders_abort_(lent.abort),
      endings_(std::make_shared<NcclEndings>(deadline)) {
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

NcclHandle::~NcclHandle() {
  if (aborted_ || lenders_abort_) return;
  endings_->start(place_.device, std::bind_front(finish, communicator_, deadline_));
}

// ncclCommAbort ends the kernels at once, but returns only when no graph holds the communicator.
void NcclHandle::abort() noexcept {
  if (aborted_.exchange(true)) return;
  // A call that holds the lock for long is blocked behind the kernels, and needs the abort most.
  const std::unique_lock lock(in_use_, 1s);
  if (lenders_abort_) return endings_->start(place_.device, lenders_abort_);
  endings_->start(place_.device, std::bind_front(nccl_.abort, communicator_));
}

std::optional<ncclResult_t> NcclHandle::unless_aborted(const std::function<ncclResult_t()>& use) {
  const std::scoped_lock lock(in_use_);
  if (aborted_) return {};
  return use();
}

bool NcclHandle::has_failed() {
  const std::unique_lock lock(in_use_, std::try_to_lock);
  if (!lock || aborted_) return aborted_;
  const ncclResult_t now = state_of(communicator_);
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
    result = unless_aborted([&] { return state_of(communicator_); });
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
