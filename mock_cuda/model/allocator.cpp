#include "model/allocator.hpp"

#include "model/model.hpp"

namespace draftgraph::mock {
namespace {

Use all_of(const AllocationPtr& allocation, UseMode mode) {
  return {allocation, allocation->base, allocation->end(), mode};
}

}  // namespace

void* Allocator::bring_to_life(const AllocationPtr& allocation) {
  model_.memory.hold(*allocation);
  allocation->lives = 1;
  return allocation->base;
}

void* Allocator::allocate(Call& call, AllocationKind kind, int device, std::size_t bytes) {
  model_.check_device(device);
  if (bytes == 0) return nullptr;
  model_.captures.check_unsafe_call(call);
  return bring_to_life(model_.memory.create(kind, device, bytes, call.site()));
}

void* Allocator::allocate_variable(Call& call, AllocationKind kind, std::size_t bytes) {
  void* address = bring_to_life(model_.memory.create(kind, call.thread().device, bytes, nullptr));
  std::fill_n(static_cast<std::byte*>(address), bytes, std::byte{});
  return address;
}

void Allocator::release(Call& call, const AllocationPtr& allocation) {
  // Memory that the host can see is mapped on every device, and unmapping it waits for its users.
  if (allocation->is_visible_to_host()) {
    model_.waiting.for_marks(call, model_.scheduler.marks_using(*allocation),
                             [&] { return "the work that uses " + allocation->text(); });
  }
  require(allocation->held);  // another thread may have freed it during the wait
  model_.memory.let_go(*allocation, call.site());
  if (!allocation->is_visible_to_host())
    model_.checker.check_free(allocation, model_.scheduler.host_clock());
  allocation->lives = 0;
  model_.memory.reclaim(*allocation);
}

void Allocator::free(Call& call, void* address, bool on_host) {
  model_.captures.check_unsafe_call(call);
  if (address == nullptr) return;
  const AllocationPtr allocation = model_.memory.find(address);
  require(allocation->base == address && allocation->held &&
          (on_host ? allocation->kind == AllocationKind::Pinned : !allocation->is_on_host()));
  if (!allocation->is_pooled()) {
    model_.streams.finish_device(call, allocation->device);
  } else if (!allocation->is_present()) {
    // Its own stream has yet to allocate it.
    model_.check_device(allocation->device);
    model_.waiting.until(call, {[&] { return allocation->is_present() || !allocation->held; },
                                [&] { return allocation->text(); }});
  }
  release(call, allocation);
}

void Allocator::free_all_on(Call& call, int device) {
  for (const AllocationPtr& allocation : model_.memory.held_on(device)) {
    const bool is_variable = allocation->made_at == nullptr;
    if (!is_variable) release(call, allocation);
  }
}

void* Allocator::reserve(Call& call, int device, std::size_t bytes) {
  model_.check_device(device);
  const AllocationPtr allocation =
      model_.memory.create(AllocationKind::Device, device, bytes, call.site());
  allocation->reserved = true;
  return allocation->base;
}

AllocationPtr Allocator::find_reservation(const void* address) const {
  AllocationPtr allocation = model_.memory.find(address);
  require(allocation->base == address && allocation->kind == AllocationKind::Device &&
          allocation->reserved);
  return allocation;
}

void Allocator::unreserve(void* address) {
  const AllocationPtr allocation = find_reservation(address);
  require(!allocation->held);
  allocation->reserved = false;
  model_.memory.reclaim(*allocation);
}

void Allocator::map(Call& call, void* address, std::size_t bytes) {
  model_.captures.check_unsafe_call(call);
  const AllocationPtr allocation = find_reservation(address);
  model_.check_device(allocation->device);
  require(!allocation->held && bytes == allocation->size);
  bring_to_life(allocation);
}

void Allocator::unmap(Call& call, void* address) {
  model_.captures.check_unsafe_call(call);
  const AllocationPtr allocation = find_reservation(address);
  release(call, allocation);
  allocation->history = {};
  BlockStore::scramble(allocation->base, allocation->size);
}

void Allocator::register_host(Call& call, int device, void* address, std::size_t bytes) {
  model_.captures.check_unsafe_call(call);
  require(address != nullptr && bytes > 0);
  const AllocationKind there = model_.memory.find_overlapping(address, bytes)->kind;
  require(there != AllocationKind::Registered, Status::AlreadyRegistered);
  require(there == AllocationKind::Foreign);
  bring_to_life(
      model_.memory.create(AllocationKind::Registered, device, bytes, call.site(), address));
}

void Allocator::unregister_host(Call& call, void* address) {
  model_.captures.check_unsafe_call(call);
  const AllocationPtr allocation = model_.memory.find(address);
  require(allocation->kind != AllocationKind::Foreign, Status::NotRegistered);
  require(allocation->kind == AllocationKind::Registered && allocation->base == address);
  model_.streams.finish_device(call, allocation->device);
  release(call, allocation);
}

void* Allocator::allocate_in_order(Call& call, Handle stream, std::size_t bytes,
                                   std::optional<int> device) {
  if (bytes == 0) return nullptr;
  const StreamPtr target = model_.streams.use_for_work(call, stream);
  Captures::require_active(*target);
  const bool captured = target->position.capture != nullptr;
  if (!captured) model_.captures.check_unsafe_call(call);
  const WorkPtr work =
      allocate_work(call, captured ? AllocationKind::InGraph : AllocationKind::Ordered,
                    device.value_or(target->device()), bytes);
  model_.streams.enqueue(call, *target, work);
  return work->uses.front().allocation->base;
}

void Allocator::free_in_order(Call& call, Handle stream, void* address) {
  if (address == nullptr) return;
  const StreamPtr target = model_.streams.use_for_work(call, stream);
  Captures::require_active(*target);
  const bool captured = target->position.capture != nullptr;
  if (!captured) model_.captures.check_unsafe_call(call);
  model_.streams.enqueue(call, *target, free_work(call, address, captured));
}

WorkPtr Allocator::allocate_work(Call& call, AllocationKind kind, int device, std::size_t bytes) {
  AddressSpace& memory = model_.memory;
  const AllocationPtr allocation = memory.create(kind, device, bytes, call.site());
  allocation->reserved = kind == AllocationKind::InGraph;
  const std::shared_ptr<void> reservation(nullptr, [allocation, &memory](void*) {
    if (std::exchange(allocation->reserved, false)) memory.reclaim(*allocation);
  });
  Work work = model_.new_work(call, WorkKind::Allocate, "allocate", device);
  work.uses = {all_of(allocation, UseMode::Allocate)};
  work.steps = {Compute{[allocation, &memory] {
    if (!allocation->is_present()) ++allocation->lives;  // a graph may free on launch
    memory.reclaim(*allocation);
  }}};
  work.on_issue = [allocation, reservation, &memory](Call&, Job&) {
    if (!allocation->held) memory.hold(*allocation);
  };
  return share(std::move(work));
}

WorkPtr Allocator::free_work(Call& call, void* address, bool in_graph) {
  AddressSpace& memory = model_.memory;
  const AllocationPtr allocation = memory.find(address);
  require(allocation->base == address && !allocation->is_on_host());
  require(allocation->held || (in_graph && allocation->reserved));
  require(!in_graph || allocation->kind == AllocationKind::InGraph);
  require(allocation->kind != AllocationKind::Managed, Status::NotSupported);

  Work work = model_.new_work(call, WorkKind::Free, "free", allocation->device);
  work.uses = {all_of(allocation, UseMode::Free)};
  work.steps = {Compute{[allocation, &memory] {
    --allocation->lives;
    memory.reclaim(*allocation);
  }}};
  work.on_issue = [allocation, &memory, site = call.site()](Call&, Job&) {
    memory.let_go(*allocation, site);
  };
  return share(std::move(work));
}

}  // namespace draftgraph::mock
