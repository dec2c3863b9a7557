#include "memory/mapped_chunk.hpp"

#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/pinned_arena.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kAlignment = 256;

Tensors copy_to_host(Rank& rank, const Tensors& tensors, bool pin) {
  if (pin) return PinnedArena(rank, tensors).views();
  Tensors copies = pack_into(rank.allocate(packed_bytes(tensors), MemoryKind::Pageable), tensors);
  copy_tensors(rank, copies, tensors);
  return copies;
}

}  // namespace

MappedChunk::MappedChunk(const Rank& rank, std::size_t bytes, Use use,
                         std::shared_ptr<const std::atomic<bool>> asleep)
    : driver_(rank.driver()),
      device_(rank.device()),
      size_(round_up(bytes, rank.device_info().map_unit)),
      use_(std::move(use)),
      asleep_(std::move(asleep)),
      base_(static_cast<std::byte*>(driver_->reserve(device_, size_))) {}

MappedChunk::~MappedChunk() {
  release_outside_capture(*driver_, [driver = driver_, device = device_, base = base_, size = size_,
                                     is_mapped = is_mapped_] {
    if (is_mapped) {
      driver->synchronize_device(device);
      driver->unmap(device, base, size);
    }
    driver->unreserve(device, base, size);
  });
}

// A small buffer does not join a large one, whose memory it would keep from being freed.
bool MappedChunk::can_take(std::size_t bytes, const Use& use) const noexcept {
  constexpr std::size_t kLargestShared = std::size_t{2} << 20;
  return size_ <= kLargestShared && bytes <= size_ - used_ && use.purpose == use_.purpose &&
         use.contents == use_.contents && !use.in_use && !use_.in_use && saved_.empty();
}

Buffer MappedChunk::take(Rank& rank, std::size_t bytes) {
  if (!is_mapped_) driver_->map(device_, base_, size_);
  is_mapped_ = true;
  const std::size_t taken = round_up(bytes, kAlignment);
  Buffer buffer =
      BufferOrigin::borrow_unless(*asleep_, base_ + used_, bytes, device_, shared_from_this());
  driver_->zero(rank.stream(), buffer.data(), taken);
  charges_.push_back(count_memory(rank, use_.purpose, taken));
  used_ += taken;
  return buffer;
}

void MappedChunk::save(Rank& rank, bool pin) {
  if (use_.contents == Contents::Disposable) return;
  if (!saved_.empty() && !use_.in_use) {
    if (use_.contents == Contents::Constant) return;
    return driver_->copy(rank.stream(), saved_.front().on_host.data(), base_, used_);
  }
  saved_.clear();
  Tensors parts;
  for (const Buffer& part : use_.in_use ? use_.in_use(used()) : std::vector{used()}) {
    parts.emplace(std::to_string(parts.size()),
                  Tensor{part, {}, {static_cast<std::int64_t>(part.size())}});
  }
  if (parts.empty()) return;
  for (const auto& [name, copy] : copy_to_host(rank, parts, pin)) {
    saved_.push_back({parts.at(name).buffer, copy.buffer});
  }
}

void MappedChunk::unmap() noexcept {
  if (is_mapped_) driver_->unmap(device_, base_, size_);
  is_mapped_ = false;
  charges_.clear();
}

void MappedChunk::restore(Rank& rank) {
  driver_->map(device_, base_, size_);
  is_mapped_ = true;
  charges_ = {count_memory(rank, use_.purpose, used_)};
  if (saved_.empty() || use_.in_use) driver_->zero(rank.stream(), base_, used_);
  for (const auto& [on_device, on_host] : saved_) {
    driver_->copy(rank.stream(), on_device.data(), on_host.data(), on_host.size());
  }
}

void MappedChunk::finish_restoring() noexcept {
  if (use_.in_use) saved_.clear();
}

Buffer MappedChunk::host_copy(const Buffer& buffer) const {
  for (const auto& [on_device, on_host] : saved_) {
    if (buffer.data() >= on_device.data() &&
        buffer.data() + buffer.size() <= on_device.data() + on_device.size()) {
      return on_host.slice(buffer.data() - on_device.data(), buffer.size());
    }
  }
  return {};
}

}  // namespace draftgraph
