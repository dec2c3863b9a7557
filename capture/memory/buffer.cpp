#include "draftgraph/buffer.hpp"

#include <cstdlib>

#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "graphs/thread_state.hpp"

namespace draftgraph {

Buffer Buffer::allocate(const std::shared_ptr<Driver>& driver, int device, std::size_t bytes,
                        MemoryKind kind) {
  refuse_if_inherited(*driver);
  refuse_during_capture("allocation");
  if (bytes == 0) return {};
  if (kind == MemoryKind::Pageable) {
    const std::shared_ptr<void> memory(std::calloc(bytes, 1), std::free);
    if (!memory) fail(ErrorCode::OutOfMemory, "the host has no room for ", bytes, " bytes");
    return borrow(memory.get(), bytes, device, memory, kind);
  }
  const std::shared_ptr<void> owner(driver->allocate(device, kind, bytes), [=](void* address) {
    release_outside_capture(*driver, [=] { driver->free(device, kind, address); });
  });
  return borrow(owner.get(), bytes, device, owner, kind);
}

Buffer Buffer::borrow(void* address, std::size_t bytes, int device,
                      const std::shared_ptr<void>& owner, MemoryKind kind) {
  Buffer buffer;
  buffer.address_ = std::shared_ptr<void>(owner, address);
  buffer.size_ = bytes;
  buffer.device_ = device;
  buffer.kind_ = kind;
  return buffer;
}

Buffer Buffer::borrow_while(const std::weak_ptr<void>& lender, void* address, std::size_t bytes,
                            int device, MemoryKind kind) {
  Buffer buffer = borrow(address, bytes, device, nullptr, kind);
  buffer.lender_ = lender;
  return buffer;
}

Buffer BufferOrigin::borrow_unless(const std::atomic<bool>& asleep, void* address,
                                   std::size_t bytes, int device,
                                   const std::shared_ptr<void>& owner) {
  Buffer buffer = Buffer::borrow(address, bytes, device, owner);
  buffer.asleep_ = &asleep;
  return buffer;
}

Buffer Buffer::slice(std::size_t offset, std::size_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) {
    fail(ErrorCode::Misuse, bytes, " bytes at offset ", offset, " do not fit in a buffer of ",
         size_);
  }
  Buffer part = *this;
  part.address_ = std::shared_ptr<void>(std::move(part.address_), data() + offset);
  part.size_ = bytes;
  return part;
}

Buffer BufferOrigin::held_by(const Buffer& buffer, const std::shared_ptr<void>& owner) {
  Buffer held = buffer;
  using Owners = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;
  held.address_ =
      std::shared_ptr<void>(std::make_shared<Owners>(buffer.address_, owner), buffer.data());
  return held;
}

}  // namespace draftgraph
