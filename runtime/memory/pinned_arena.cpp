#include "draftgraph/pinned_arena.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

Buffer map_pages(int device, std::size_t bytes) {
  void* const address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    fail(ErrorCode::OutOfMemory, "the host has no room for ", bytes, " bytes");
  }
  madvise(address, bytes, MADV_HUGEPAGE);  // registering takes its time by the page
  const std::shared_ptr<void> pages(address, [bytes](void* first) { munmap(first, bytes); });
  return Buffer::borrow(address, bytes, device, pages, MemoryKind::Pageable);
}

// Until the result is released. Null if the driver refuses.
std::shared_ptr<void> register_pages(const std::shared_ptr<Driver>& driver, const Buffer& pages) {
  try {
    driver->register_host(pages.device(), pages.data(), pages.size());
  } catch (const Error&) {
    return nullptr;
  }
  return {pages.data(), [=](void*) {
            release_outside_capture(*driver,
                                    [=] { driver->unregister_host(pages.device(), pages.data()); });
          }};
}

}  // namespace

struct PinnedArena::Memory {
  Buffer bytes;
  std::shared_ptr<void> registration;
  std::shared_ptr<void> is_open = std::make_shared<char>();  // which lends the views
};

PinnedArena::PinnedArena(Rank& rank, const Tensors& tensors) : memory_(std::make_shared<Memory>()) {
  refuse_during_capture("making a pinned arena");
  const std::size_t size = std::max<std::size_t>(packed_bytes(tensors), 1);
  Buffer& bytes = memory_->bytes;
  bytes = map_pages(rank.device(), size);
  memory_->registration = register_pages(rank.driver(), bytes);
  if (!memory_->registration) {
    bytes = Buffer::allocate(rank.driver(), rank.device(), size, MemoryKind::Pinned);
  }
  views_ = pack_into(memory(), tensors);
  copy_tensors(rank, views_, tensors);
}

Buffer PinnedArena::memory() const {
  const Buffer& bytes = memory_->bytes;
  const Buffer lent = Buffer::borrow_while(memory_->is_open, bytes.data(), bytes.size(),
                                           bytes.device(), MemoryKind::Pinned);
  return BufferOrigin::held_by(lent, memory_);
}

Buffer PinnedArena::region() const {
  return memory_->bytes.kind() == MemoryKind::Pinned ? Buffer() : memory();
}

void PinnedArena::close() noexcept {
  memory_->is_open.reset();
  memory_->registration.reset();
}

}  // namespace draftgraph
