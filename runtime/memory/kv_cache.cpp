#include "memory/kv_cache.hpp"

#include <algorithm>
#include <array>

#include "draftgraph/error.hpp"

namespace draftgraph {
namespace {

int pages_for(int positions) { return (positions - 1) / kernels::kPageTokens + 1; }

int pool_blocks(const KvCapacity& capacity) {
  const int one_slot = pages_for(capacity.max_context);
  return std::clamp(pages_for(capacity.tokens), one_slot, capacity.slots * one_slot);
}

}  // namespace

KvCache::KvCache(Rank& rank, DType dtype, const kernels::KvShape& shape, const KvCapacity& capacity)
    : rank_(rank),
      max_context_(capacity.max_context),
      blocks_(pool_blocks(capacity), capacity.slots),
      pages_{rank.allocate(size_of(dtype) * shape.block_elements() * blocks_.free_blocks()), shape,
             Matrix::allocate(rank, DType::I32, capacity.slots, pages_for(capacity.max_context)),
             rank.allocate(capacity.slots * sizeof(std::int32_t))} {
  for (int slot = 0; slot < capacity.slots; ++slot) write_table(slot, {});
}

bool KvCache::has_room(int positions) const noexcept {
  return positions > 0 && positions <= max_context_ &&
         pages_for(positions) <= blocks_.free_blocks();
}

void KvCache::add(int slot, int positions) {
  if (positions < 1 || positions > max_context_) {
    fail(ErrorCode::InvalidInput, "a slot holds 1 to ", max_context_, " positions, not ",
         positions);
  }
  const std::vector<std::int32_t>& blocks = blocks_.reserve(slot, pages_for(positions));
  try {
    write_table(slot, blocks);
  } catch (...) {
    blocks_.release(slot);
    throw;
  }
}

void KvCache::release(int slot) {
  write_table(slot, {});
  rank_.upload(pages_.lost_rows.slice(slot * sizeof(std::int32_t), sizeof(std::int32_t)),
               std::array<std::byte, sizeof(std::int32_t)>{});
  blocks_.release(slot);
}

void KvCache::write_table(int slot, std::span<const std::int32_t> blocks) {
  std::vector<std::int32_t> table(pages_.block_tables.columns, kernels::kNoBlock);
  std::ranges::copy(blocks, table.begin());
  rank_.upload(pages_.block_tables.slice_rows(slot, 1).buffer, std::as_bytes(std::span(table)));
}

}  // namespace draftgraph
