#include "memory/kv_cache.hpp"

#include <algorithm>
#include <bit>

#include "draftgraph/error.hpp"
#include "model/limits.hpp"

namespace draftgraph {
namespace {

using kernels::kPageTokens;

constexpr int kMaxBlockTokens = 1024;

int pages_for(int positions) { return (positions - 1) / kPageTokens + 1; }

int pool_blocks(const KvCapacity& capacity) {
  if (capacity.lent_block_tokens != 0) return 1;
  const int one_slot = pages_for(capacity.max_context);
  return std::clamp(pages_for(capacity.tokens), one_slot, capacity.slots * one_slot);
}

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

KvCache::KvCache(Rank& rank, DType dtype, const kernels::KvShape& shape, const KvCapacity& capacity)
    : rank_(rank),
      max_context_(capacity.max_context),
      blocks_(pool_blocks(capacity), capacity.slots),
      in_use_(capacity.slots),
      contexts_{{.shape = shape, .blocks = {.page_shift = page_shift(capacity.lent_block_tokens)}},
                dtype,
                rank.allocate_copy(std::vector(capacity.slots, kernels::kFreeSlot)),
                capacity.lent_block_tokens != 0} {
  kernels::PagedKv& kv = contexts_.kv;
  kv.blocks.count = blocks_.free_blocks();
  kv.blocks.stride_rows = block_rows();
  kv.pool = rank.allocate(size_of(dtype) * block_elements() * kv.blocks.count);
  const int columns = is_lent() ? 1 : pages_for(capacity.max_context);
  const std::vector tables(std::size_t{1} * capacity.slots * columns, kernels::kNoBlock);
  kv.block_tables = {rank.allocate_copy(tables), DType::I32, capacity.slots, columns, columns};
  kv.lost_rows = rank.allocate(capacity.slots * sizeof(std::int32_t));
  rank.prime([&](Recorder& recorder) { kernels::shorten_slot(recorder, words_of(0), 0); });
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
  stand_ins_ = {kv.pool, kv.block_tables.buffer};
  kv.pool = blocks.slice_rows(0, blocks.rows).buffer;
  kv.block_tables = tables;
  kv.blocks = {blocks.rows, stride_rows, kv.blocks.page_shift};
  max_context_ = tables.columns * tokens;
}

bool KvCache::has_room(int positions) const noexcept {
  if (positions == 0) positions = max_context_;
  return positions > 0 && positions <= max_context_ &&
         (is_lent() || pages_for(positions) <= blocks_.free_blocks());
}

void KvCache::add(StreamView stream, int slot, int positions, int cached) {
  words_of(slot);
  if (in_use_[slot]) fail(ErrorCode::Misuse, "slot ", slot, " is in use; release it first");
  if (positions == 0) positions = max_context_;
  if (positions < 1 || positions > max_context_) {
    fail(ErrorCode::InvalidInput, "a slot holds 1 to ", max_context_, " positions, not ",
         positions);
  }
  expect_within("cached", cached, 0, positions);
  std::span<const std::int32_t> blocks;
  if (!is_lent()) blocks = blocks_.reserve(slot, pages_for(positions));
  try {
    reset(stream, slot, cached, blocks);
  } catch (...) {
    blocks_.release(slot);
    throw;
  }
  in_use_[slot] = true;
}

void KvCache::truncate(StreamView stream, int slot, int length) {
  const kernels::SlotWords words = words_of(slot);
  if (!in_use_[slot]) fail(ErrorCode::Misuse, "slot ", slot, " is free; add it first");
  expect_within("the length", length, 0, max_context_);
  Recorder recorder(rank_, stream);
  kernels::shorten_slot(recorder, words, length);
}

void KvCache::release(StreamView stream, int slot) {
  reset(stream, slot, kernels::kFreeSlot, {});
  blocks_.release(slot);
  in_use_[slot] = false;
}

kernels::SlotWords KvCache::words_of(int slot) const {
  if (slot < 0 || slot >= std::ssize(in_use_)) {
    fail(ErrorCode::Misuse, "there is no slot ", slot, "; the slot count is ", in_use_.size());
  }
  const auto word = [&](const Buffer& words) {
    return words.slice(slot * sizeof(std::int32_t), sizeof(std::int32_t));
  };
  return {word(contexts_.lengths), word(pages().lost_rows),
          is_lent() ? Buffer() : pages().block_tables.slice_rows(slot, 1).buffer};
}

void KvCache::reset(StreamView stream, int slot, int length, std::span<const std::int32_t> blocks) {
  Recorder recorder(rank_, stream);
  kernels::reset_slot(recorder, words_of(slot), length, blocks);
}

}  // namespace draftgraph
