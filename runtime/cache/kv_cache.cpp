#include "cache/kv_cache.hpp"

#include <algorithm>
#include <limits>

#include "common/limits.hpp"
#include "core/words.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

// A block's parts start on 128-byte lines, in any type.
std::size_t in_lines(std::size_t elements) { return round_up(elements, 64); }

}  // namespace

int KvCache::pool_tokens(const KvCapacity& capacity) {
  if (capacity.lent_page_tokens != 0) return kBlockTokens;
  const std::int64_t one_slot = pages_for(capacity.max_context);
  const std::int64_t most = std::min<std::int64_t>(capacity.slots * one_slot,
                                                   std::numeric_limits<int>::max() / kBlockTokens);
  return static_cast<int>(std::clamp<std::int64_t>(pages_for(capacity.tokens), one_slot, most)) *
         kBlockTokens;
}

KvCache::KvCache(Rank& rank, const SwapSpace& space, DType dtype, std::vector<CachedLayer> layers,
                 const KvCapacity& capacity)
    : rank_(rank),
      max_context_(capacity.max_context),
      dtype_(dtype),
      layout_(std::move(layers),
              capacity.lent_page_tokens != 0 ? capacity.lent_page_tokens : kBlockTokens),
      guest_elements_(capacity.guest_elements),
      contexts_{
          layout_.group_layers(),
          rank.allocate_copy(std::vector(capacity.slots, kernels::kFreeSlot), Purpose::Kv),
          rank.allocate(capacity.slots * sizeof(std::int32_t), MemoryKind::Device, Purpose::Kv),
          capacity.lent_page_tokens != 0},
      blocks_(rank, describe_blocks(space, capacity)),
      held_(capacity.slots) {
  const int columns = is_lent() ? 1 : pages_for(capacity.max_context);
  const std::vector tables(std::size_t{1} * capacity.slots * columns, kernels::kNoBlock);
  own_table_ = {rank.allocate_copy(tables, Purpose::Kv), DType::I32, capacity.slots, columns,
                columns};
  for (kernels::CacheGroup& group : contexts_.cache.groups) {
    group.plane_addresses =
        rank.allocate(group.planes.size() * sizeof(void*), MemoryKind::Device, Purpose::Kv);
    group.lost_rows = contexts_.lost_rows;
  }
  if (is_lent()) {
    expect_within<std::size_t>("the number of groups of layers in lent pages", spec().groups.size(),
                               1, kernels::kMaxLentGroups);
    contexts_.attachments_on_device =
        rank.allocate(sizeof(std::int32_t), MemoryKind::Device, Purpose::Kv);
  }
  use_pages({{whole_pool()}, {own_table_}});
  rank.prime([&](Recorder& recorder) { kernels::shorten_slot(recorder, words_of(0), 0); });
}

// The manager sees a block as flat.
BlockManagerOptions KvCache::describe_blocks(const SwapSpace& space,
                                             const KvCapacity& capacity) const {
  const std::size_t elements = in_lines(layout_.elements()) + in_lines(guest_elements_);
  return {.shape = {.outer = 1,
                    .page_size = kBlockTokens,
                    .inner = static_cast<int>(elements / kBlockTokens),
                    .type = ElementType::named(name_of(dtype_))},
          .host_blocks = capacity.host_tokens > 0 ? pages_for(capacity.host_tokens) : 0,
          .device_blocks = pool_tokens(capacity) / kBlockTokens,
          .space = space};
}

Matrix KvCache::whole_pool() const {
  const Buffer pool = blocks_.pool(Tier::Device);
  const auto stride = static_cast<int>(blocks_.block_stride() / size_of(dtype_));
  return {pool, dtype_, static_cast<int>(pool.size() / blocks_.block_stride()), stride, stride};
}

Matrix KvCache::guest_pages() const {
  return whole_pool().slice_columns(static_cast<int>(in_lines(layout_.elements())),
                                    guest_elements_);
}

void KvCache::use_pages(const LayerPages& pages) {
  layout_.place_planes(pages.layers, contexts_.cache);
  contexts_.stamps = pages.stamps;
  std::vector<kernels::CacheGroup>& groups = contexts_.cache.groups;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    groups[i].page_tokens = layout_.page_tokens();
    groups[i].block_table = pages.block_tables[i % pages.block_tables.size()];
    const std::vector<void*> addresses = groups[i].list_addresses();
    rank_.upload(groups[i].plane_addresses, std::as_bytes(std::span(addresses)));
  }
}

void KvCache::borrow(const LayerPages& pages) {
  const auto in_use =
      std::ranges::find_if(held_, [](const auto& held) { return held.has_value(); });
  if (in_use != held_.end()) {
    fail(ErrorCode::Misuse, "slot ", in_use - held_.begin(),
         " has its context in the pages that are attached; release every slot first");
  }
  ++contexts_.attachments;
  rank_.upload(contexts_.attachments_on_device,
               std::as_bytes(std::span(&contexts_.attachments, 1)));
  layout_ = page_terms(pages.page_tokens).layout;
  use_pages(pages);
  max_context_ =
      std::ranges::min(pages.block_tables, {}, &Matrix::columns).columns * layout_.page_tokens();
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
  const Matrix& tables = own_table_;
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
  return {word(contexts_.lengths), word(contexts_.lost_rows),
          is_lent() ? Buffer() : own_table_.slice_rows(slot, 1).buffer};
}

void KvCache::occupy(StreamView stream, int slot, int length, std::vector<Block> blocks) {
  std::vector<std::int32_t> table(blocks.size());
  std::ranges::transform(blocks, table.begin(), &Block::pool_index);
  Recorder recorder(rank_, stream);
  kernels::reset_slot(recorder, words_of(slot), length, table);
  held_[slot] = std::move(blocks);
}

}  // namespace draftgraph
