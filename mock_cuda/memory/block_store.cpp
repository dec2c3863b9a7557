#include "memory/block_store.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace draftgraph::mock {
namespace {

constexpr std::size_t kAlignment = 512;
// From here on, a block costs memory only where it is written.
constexpr std::size_t kMappedFrom = std::size_t{1} << 20;
constexpr std::size_t kPoisonBudget = std::size_t{512} << 20;

// The spare byte keeps a pointer just past one allocation out of the next.
std::size_t capacity_for(std::size_t bytes) {
  return std::bit_ceil(std::max(bytes + 1, kAlignment));
}

void* new_block(std::size_t capacity) {
  if (capacity < kMappedFrom) return std::aligned_alloc(kAlignment, capacity);
  void* block = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return block == MAP_FAILED ? nullptr : block;
}

}  // namespace

BlockStore::~BlockStore() {
  for (const auto& [block, capacity] : all_) {
    if (capacity < kMappedFrom) {
      std::free(block);
    } else {
      munmap(block, capacity);
    }
  }
}

std::byte* BlockStore::take(Arena arena, std::size_t bytes) {
  const std::size_t capacity = capacity_for(bytes);
  std::deque<std::byte*>& spare = free_[{arena, capacity}];
  // CUDA is slower to reuse the addresses of graphs' allocations.
  const std::size_t held_back = arena.first == AllocationKind::InGraph ? 16 : 0;
  if (spare.size() <= held_back) {
    auto* fresh = static_cast<std::byte*>(new_block(capacity));
    if (fresh == nullptr) return nullptr;
    all_.emplace_back(fresh, capacity);
    spare.push_back(fresh);
  } else if (held_back > 0) {
    std::ranges::rotate(spare, spare.begin() + 1);
  }
  std::byte* block = spare.back();
  spare.pop_back();
  taken_ += bytes;
  // All ones is NaN in every float format, so a read of unwritten memory shows in the results.
  if (taken_ <= kPoisonBudget) std::memset(block, 0xff, bytes);
  return block;
}

void BlockStore::give_back(Arena arena, std::byte* block, std::size_t bytes) {
  const std::size_t capacity = capacity_for(bytes);
  if (capacity >= kMappedFrom) madvise(block, capacity, MADV_DONTNEED);
  free_[{arena, capacity}].push_back(block);
  taken_ -= bytes;
}

void BlockStore::scramble(std::byte* block, std::size_t bytes) {
  if (capacity_for(bytes) >= kMappedFrom) madvise(block, bytes, MADV_DONTNEED);
  std::memset(block, 0xff, std::min(bytes, kMappedFrom));
}

}  // namespace draftgraph::mock
