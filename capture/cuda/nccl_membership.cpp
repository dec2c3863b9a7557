// Forms a group of processes with NCCL as their only way to reach each other.
#include <span>
#include <thread>

#include "cuda/calls.hpp"
#include "cuda/nccl_handle.hpp"
#include "draftgraph/cuda_driver.hpp"
#include "draftgraph/handles.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/membership.hpp"

namespace draftgraph {
namespace {

using namespace on_cuda;

struct Slot {
  std::uint32_t size;
  char bytes[1024];
};

std::vector<std::string> all_gather_over(NcclHandle& nccl, const std::string& mine,
                                         std::chrono::milliseconds deadline) {
  if (mine.size() > sizeof(Slot::bytes)) fail(ErrorCode::Misuse, "the message is over 1 KiB");
  const auto [rank, world_size, device] = nccl.place();
  const std::shared_ptr<Driver> driver = make_cuda_driver();
  const std::size_t bytes = sizeof(Slot) * world_size;
  const Buffer staged = Buffer::allocate(driver, device, bytes, MemoryKind::Pinned);
  const Buffer slots = Buffer::allocate(driver, device, bytes);
  const Stream stream(driver, device);
  const Event finished(driver, device);
  Slot& own = staged.data<Slot>()[rank];
  own.size = static_cast<std::uint32_t>(mine.copy(own.bytes, mine.size()));
  driver->copy(stream.view(), slots.data(), staged.data(), bytes);
  nccl.all_gather(native(stream.view()), slots.data<Slot>() + rank, slots.data(), sizeof(Slot));
  driver->copy(stream.view(), staged.data(), slots.data(), bytes);
  driver->record_event(stream.view(), finished.view());

  const auto limit = std::chrono::steady_clock::now() + deadline;
  while (!driver->has_completed(finished.view())) {
    if (std::chrono::steady_clock::now() >= limit || nccl.has_failed()) {
      nccl.abort();
      fail(ErrorCode::Timeout, "rank ", rank, ": not all ", world_size,
           " ranks came to form the group over NCCL, which cannot say who is missing");
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  std::vector<std::string> all;
  for (const Slot& slot : std::span(staged.data<Slot>(), world_size)) {
    all.emplace_back(slot.bytes, std::min<std::size_t>(slot.size, sizeof(slot.bytes)));
  }
  return all;
}

Membership meeting_over(const std::shared_ptr<NcclHandle>& nccl, const Deadlines& deadlines) {
  const auto [rank, world_size, device] = nccl->place();
  return {rank, world_size, device, [nccl, deadline = deadlines.host](const std::string& mine) {
            return all_gather_over(*nccl, mine, deadline);
          }};
}

}  // namespace

std::string make_nccl_id() {
  const NcclLibrary& nccl = NcclLibrary::get();
  ncclUniqueId id{};
  const ncclResult_t result = nccl.get_unique_id(&id);
  if (result != ncclSuccess) {
    fail(ErrorCode::Device, "NCCL could not make an id: ", nccl.error_string(result));
  }
  return {id.internal, sizeof(id.internal)};
}

Membership membership_from_nccl_id(const std::string& id, int rank, int world_size, int device,
                                   const Deadlines& deadlines) {
  if (rank < 0 || rank >= world_size) {
    fail(ErrorCode::InvalidInput, "a group of ", world_size, " has no rank ", rank);
  }
  return meeting_over(std::make_shared<NcclHandle>(id, NcclHandle::Place{rank, world_size, device},
                                                   deadlines.host, nullptr),
                      deadlines);
}

Membership membership_from_nccl(const LentNccl& lent, const Deadlines& deadlines) {
  return meeting_over(std::make_shared<NcclHandle>(lent, deadlines.host), deadlines);
}

}  // namespace draftgraph
