#include "cache/kv_cache.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/limits.hpp"
#include "core/words.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

using kernels::kPageTokens;

constexpr int kMaxBlockTokens = 1024;

// The guest's rows start on a 16-byte boundary, in any type.
std::size_t guest_offset(int own_elements) { return round_up(own_elements, 8); }

int page_shift(int block_tokens) {
  if (block_tokens == 0) return 0;
  const auto tokens = static_cast<unsigned>(block_tokens);
  if (tokens < kPageTokens || tokens > kMaxBlockTokens || !std::has_single_bit(tokens)) {
    fail(ErrorCode::InvalidInput, "page_tokens must be a power of two from ", kPageTokens, " to ",
         kMaxBlockTokens, ", not ", block_tokens);
  }
  return std::countr_zero(tokens / kPageTokens);
}

}  // namespace

int KvCache::pool_tokens(const KvCapacity& capacity) {
  if (capacity.lent_block_tokens != 0) return kPageTokens;
  const std::int64_t one_slot = pages_for(capacity.max_context);
  const std::int64_t most = std::min<std::int64_t>(capacity.slots * one_slot,
                                                   std::numeric_limits<int>::max() / kPageTokens);
  return static_cast<int>(std::clamp<std::int64_t>(pages_for(capacity.tokens), one_slot, most)) *
         kPageTokens;
}

KvCache::KvCache(Rank& rank, const SwapSpace& space, DType dtype, const kernels::KvShape& shape,
                 const KvCapacity& capacity)
    : rank_(rank),
      max_context_(capacity.max_context),
      guest_(capacity.guest),
      contexts_{{.shape = shape, .blocks = {.page_shift = page_shift(capacity.lent_block_tokens)}},
                dtype,
                rank.allocate_copy(std::vector(capacity.slots, kernels::kFreeSlot), Purpose::Kv),
                capacity.lent_block_tokens != 0},
      blocks_(rank, describe_blocks(space, capacity)),
      held_(capacity.slots) {
  kernels::PagedKv& kv = contexts_.kv;
  kv.pool = blocks_.pool(Tier::Device);
  kv.blocks.count = blocks_.counts().device.free;
  kv.blocks.stride_rows =
      static_cast<int>(blocks_.block_stride() / size_of(dtype) / shape.token_elements());
  const int columns = is_lent() ? 1 : pages_for(capacity.max_context);
  const std::vector tables(std::size_t{1} * capacity.slots * columns, kernels::kNoBlock);
  kv.block_tables = {rank.allocate_copy(tables, Purpose::Kv), DType::I32, capacity.slots, columns,
                     columns};
  kv.lost_rows =
      rank.allocate(capacity.slots * sizeof(std::int32_t), MemoryKind::Device, Purpose::Kv);
  rank.prime([&](Recorder& recorder) { kernels::shorten_slot(recorder, words_of(0), 0); });
}

// The manager sees a block as flat. It is a whole number of either model's rows.
BlockManagerOptions KvCache::describe_blocks(const SwapSpace& space,
                                             const KvCapacity& capacity) const {
  const std::size_t unit =
      std::lcm(std::lcm(pages().shape.token_elements(), guest_.row_elements), kPageTokens);
  const std::size_t elements = round_up(guest_offset(block_elements()) + guest_.elements, unit);
  return {.shape = {.outer = 1,
                    .page_size = kPageTokens,
                    .inner = static_cast<int>(elements / kPageTokens),
                    .type = ElementType::named(name_of(contexts_.dtype))},
          .host_blocks = capacity.host_tokens > 0 ? pages_for(capacity.host_tokens) : 0,
          .device_blocks = pool_tokens(capacity) / kPageTokens,
          .space = space};
}

Matrix KvCache::guest_pages() const {
  const auto stride = static_cast<int>(blocks_.block_stride() / size_of(contexts_.dtype));
  return Matrix{pages().pool, contexts_.dtype, pages().blocks.count, stride, stride}.slice_columns(
      static_cast<int>(guest_offset(block_elements())), guest_.elements);
}

int KvCache::block_rows() const noexcept {
  return (pages().shape.rows_per_page() << pages().blocks.page_shift) + (is_lent() ? 1 : 0);
}

int KvCache::block_elements() const noexcept {
  return block_rows() * static_cast<int>(pages().shape.token_elements());
}

void KvCache::borrow(const Matrix& blocks, const Matrix& tables) {
  kernels::PagedKv& kv = contexts_.kv;
  const auto row = static_cast<int>(kv.shape.token_elements());
  if (blocks.stride % row != 0 || blocks.stride < blocks.columns) {
    fail(ErrorCode::InvalidInput, "pages has a row stride of ", blocks.stride,
         ", but it must be a multiple of ", row, " and at least ", blocks.columns);
  }
  const int stride_rows = blocks.stride / row;
  expect_within("the page count", blocks.rows, 1, std::numeric_limits<int>::max() / stride_rows);
  const int tokens = kPageTokens << kv.blocks.page_shift;
  expect_within("block_table's column count", tables.columns, 1, 2 * kMaxContext / tokens);
  stand_in_table_ = kv.block_tables.buffer;
  kv.pool = blocks.slice_rows(0, blocks.rows).buffer;
  kv.block_tables = tables;
  kv.blocks = {blocks.rows, stride_rows, kv.blocks.page_shift};
  max_context_ = tables.columns * tokens;
}

bool KvCache::has_room(int positions, const Prefix& prefix) const {
  if (positions == 0) positions = max_context_;
  return positions > 0 && positions <= max_context_ &&
         (is_lent() || blocks_.has_room(prefix, pages_for(positions)));
}

int KvCache::check_addition(int slot, int positions) const {
  words_of(slot);
  if (held_[slot]) fail(ErrorCode::Misuse, "slot ", slot, " is in use; release it first");
  if (positions == 0) return max_context_;
  if (positions < 1 || positions > max_context_) {
    fail(ErrorCode::InvalidInput, "a slot holds 1 to ", max_context_, " positions, not ",
         positions);
  }
  return positions;
}

void KvCache::add(StreamView stream, int slot, int positions, int cached) {
  positions = check_addition(slot, positions);
  expect_within("cached", cached, 0, positions);
  Recorder(rank_, stream).expect_op("add");
  occupy(stream, slot, cached,
         is_lent() ? std::vector<Block>()
                   : blocks_.allocate(Tier::Device, pages_for(positions), stream));
}

int KvCache::add(StreamView stream, int slot, int positions, const Prefix& prefix) {
  Lease lease = blocks_.lease(prefix, pages_for(check_addition(slot, positions)), stream);
  occupy(stream, slot, lease.cached_tokens, std::move(lease.blocks));
  return lease.cached_tokens;
}

std::vector<Block>& KvCache::blocks_of(int slot) {
  words_of(slot);
  std::optional<std::vector<Block>>& blocks = held_[slot];
  if (!blocks) fail(ErrorCode::Misuse, "slot ", slot, " is free; add it first");
  return *blocks;
}

void KvCache::resize(StreamView stream, std::span<const SlotSize> sizes) {
  const Matrix& tables = pages().block_tables;
  int wanted = 0;
  for (const auto [slot, count] : sizes) {
    expect_within("a slot's block count", count, 1, tables.columns);
    wanted += std::max(0, count - static_cast<int>(blocks_of(slot).size()));
  }
  std::vector<Block> fresh;  // a pool that is asleep refuses even none
  if (wanted > 0) fresh = blocks_.allocate(Tier::Device, wanted, stream);
  std::vector<kernels::WordChange> changes;
  for (const auto [slot, count] : sizes) {
    std::vector<Block>& blocks = blocks_of(slot);
    const auto end_of_table = [&] {
      return slot * tables.stride + static_cast<int>(blocks.size());
    };
    while (std::ssize(blocks) < count) {
      changes.push_back({end_of_table(), fresh.back().pool_index()});
      blocks.push_back(std::move(fresh.back()));
      fresh.pop_back();
    }
    while (std::ssize(blocks) > count) {
      blocks.pop_back();
      changes.push_back({end_of_table(), kernels::kNoBlock});
    }
  }
  Recorder recorder(rank_, stream);
  kernels::change_words(recorder, tables.buffer, changes);
}

void KvCache::restate(StreamView stream, int slot) { occupy(stream, slot, 0, blocks_of(slot)); }

void KvCache::publish(int slot, const Prefix& prefix) {
  if (const auto& blocks = held_.at(slot)) blocks_.publish(prefix, *blocks);
}

void KvCache::truncate(StreamView stream, int slot, int length) {
  blocks_of(slot);
  expect_within("the length", length, 0, max_context_);
  Recorder recorder(rank_, stream);
  kernels::shorten_slot(recorder, words_of(slot), length);
}

void KvCache::release(StreamView stream, int slot) {
  occupy(stream, slot, kernels::kFreeSlot, {});
  held_[slot].reset();
}

kernels::SlotWords KvCache::words_of(int slot) const {
  if (slot < 0 || slot >= std::ssize(held_)) {
    fail(ErrorCode::Misuse, "there is no slot ", slot, "; the slot count is ", held_.size());
  }
  const auto word = [&](const Buffer& words) {
    return words.slice(slot * sizeof(std::int32_t), sizeof(std::int32_t));
  };
  return {word(contexts_.lengths), word(pages().lost_rows),
          is_lent() ? Buffer() : pages().block_tables.slice_rows(slot, 1).buffer};
}

void KvCache::occupy(StreamView stream, int slot, int length, std::vector<Block> blocks) {
  std::vector<std::int32_t> table(blocks.size());
  std::ranges::transform(blocks, table.begin(), &Block::pool_index);
  Recorder recorder(rank_, stream);
  kernels::reset_slot(recorder, words_of(slot), length, table);
  held_[slot] = std::move(blocks);
}

}  // namespace draftgraph
