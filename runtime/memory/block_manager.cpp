#include "memory/block_manager.hpp"

#include <numeric>

#include "draftgraph/error.hpp"

namespace draftgraph {

BlockManager::BlockManager(int blocks, int slots) : free_(blocks), held_(slots) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::vector<std::int32_t>& BlockManager::blocks_of(int slot) {
  if (slot < 0 || slot >= std::ssize(held_)) {
    fail(ErrorCode::Misuse, "there is no slot ", slot, "; the slot count is ", held_.size());
  }
  return held_[slot];
}

const std::vector<std::int32_t>& BlockManager::reserve(int slot, int count) {
  std::vector<std::int32_t>& held = blocks_of(slot);
  if (!held.empty()) fail(ErrorCode::Misuse, "slot ", slot, " is in use; release it first");
  if (count < 1) fail(ErrorCode::Misuse, "a slot takes at least one block, not ", count);
  if (count > free_blocks()) {
    fail(ErrorCode::OutOfMemory, "slot ", slot, " needs ", count, " KV blocks, but ", free_blocks(),
         " are free");
  }
  held.assign(free_.rbegin(), free_.rbegin() + count);
  free_.resize(free_.size() - count);
  return held;
}

void BlockManager::release(int slot) {
  std::vector<std::int32_t>& held = blocks_of(slot);
  free_.insert(free_.end(), held.rbegin(), held.rend());
  held.clear();
}

}  // namespace draftgraph
