#include "cache/block_index.hpp"

#include <algorithm>
#include <numeric>

namespace draftgraph {
namespace {

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

BlockIndex::BlockIndex(int host_blocks, int device_blocks, int page_size) : page_size_(page_size) {
  for (const auto& [tier, count] :
       {std::pair(Tier::Host, host_blocks), {Tier::Device, device_blocks}}) {
    pool(tier).blocks.resize(count);
    pool(tier).published.resize(count);
    pool(tier).free.resize(count);
    std::iota(pool(tier).free.rbegin(), pool(tier).free.rend(), 0);
  }
}

int BlockIndex::full_pages(const Prefix& prefix, std::size_t most) const {
  const std::int64_t pages = (std::ssize(prefix.tokens) - prefix.lookahead) / page_size_;
  return static_cast<int>(std::clamp<std::int64_t>(pages, 0, static_cast<std::int64_t>(most)));
}

std::string BlockIndex::key_of(const Prefix& prefix, int page, const Entry* parent) const {
  const std::array<std::uint64_t, 2> head{parent != nullptr ? parent->number : 0,
                                          static_cast<std::uint64_t>(prefix.lookahead)};
  std::string key(bytes_of<std::uint64_t>(head));
  key += bytes_of(prefix.tokens.subspan(static_cast<std::size_t>(page) * page_size_,
                                        static_cast<std::size_t>(page_size_) + prefix.lookahead));
  if (parent == nullptr) key += prefix.identity;
  return key;
}

auto BlockIndex::find(const Prefix& prefix, int most) const -> std::vector<std::shared_ptr<Entry>> {
  std::vector<std::shared_ptr<Entry>> chain;
  for (int page = 0; page < full_pages(prefix, most); ++page) {
    const auto found = entries_.find(key_of(prefix, page, page > 0 ? chain.back().get() : nullptr));
    if (found == entries_.end()) break;
    chain.push_back(found->second);
  }
  return chain;
}

int BlockIndex::room(Tier tier, const Prefix& prefix, int count) const {
  const auto unheld = static_cast<int>(pool(tier).free.size() + pool(tier).cached.size());
  if (unheld >= count) return unheld;
  const auto is_shared = [&](const std::shared_ptr<Entry>& entry) {
    return entry->place.tier == tier && record(entry->place).holders > 0;
  };
  return unheld + static_cast<int>(std::ranges::count_if(find(prefix, count), is_shared));
}

BlockIndex::Claim BlockIndex::claim(Tier tier, const Prefix& prefix, int count) {
  const std::vector<std::shared_ptr<Entry>> chain = find(prefix, count);
  // Held first, so that making room for one page never evicts another.
  for (const auto& entry : chain) hold(entry->place);
  Claim claim{.tier = tier, .found = static_cast<int>(chain.size())};
  for (const auto& entry : chain) {
    if (entry->place.tier != tier) restore(entry, claim);
    claim.blocks.push_back(entry->place.index);
  }
  std::map<int, int> to_host;
  while (std::ssize(claim.blocks) < count) claim.blocks.push_back(take(tier, to_host));
  for (const auto& [host, device] : to_host) claim.to_host.push_back({host, device});
  evicted_ += claim.swaps.size() + claim.to_host.size();
  restored_ += claim.swaps.size() + claim.to_device.size();
  return claim;
}

// With both tiers full, a swap loses nothing. Only a host block that somebody holds cannot be given
// in exchange.
void BlockIndex::restore(const std::shared_ptr<Entry>& entry, Claim& claim) {
  const BlockPlace old = entry->place;
  std::shared_ptr<Entry> evicted;
  if (pool(Tier::Device).free.empty()) {
    if (record(old).holders == 1) {
      evicted = unfile(oldest(Tier::Device));
    } else {
      forget(oldest(Tier::Device));
    }
  }
  const int index = take_free(Tier::Device);
  (evicted ? claim.swaps : claim.to_device).push_back({index, old.index});
  file(unfile(old), {Tier::Device, index});
  if (!evicted) return release(old);
  record(old).holders = 0;
  file(evicted, old);
}

void BlockIndex::abandon(const Claim& claim) {
  for (const kernels::BlockMove& move : claim.to_device) forget({Tier::Device, move.to});
  for (const kernels::BlockMove& move : claim.swaps) {
    forget({Tier::Device, move.to});
    forget({Tier::Host, move.from});
  }
  for (const kernels::BlockMove& move : claim.to_host) forget({Tier::Host, move.to});
  for (const int index : claim.blocks) release({claim.tier, index});
}

void BlockIndex::hold(BlockPlace place) {
  Record& block = record(place);
  if (block.holders++ == 0) pool(place.tier).cached.erase(block.entry->turn());
}

void BlockIndex::release(BlockPlace place) {
  Record& block = record(place);
  if (--block.holders > 0) return;
  if (!block.entry) return pool(place.tier).free.push_back(place.index);
  // Whichever end a context is let go from, no page outlasts its parent.
  const std::shared_ptr<Entry> parent = block.entry->parent.lock();
  const bool follows_parent = parent && record(parent->place).holders == 0;
  block.entry->last_used = follows_parent ? parent->last_used : ++clock_;
  pool(place.tier).cached.insert(block.entry->turn());
}

int BlockIndex::take(Tier tier, std::map<int, int>& to_host) {
  if (pool(tier).free.empty()) evict(oldest(tier), to_host);
  return take_free(tier);
}

int BlockIndex::take_free(Tier tier) {
  Pool& from = pool(tier);
  const int index = from.free.back();
  from.free.pop_back();
  from.blocks[index].holders = 1;
  return index;
}

void BlockIndex::evict(BlockPlace place, std::map<int, int>& to_host) {
  Pool& host = pool(Tier::Host);
  if (place.tier == Tier::Host) return forget(place);
  if (host.free.empty()) {
    if (host.cached.empty() || record(place).entry->turn() < *host.cached.begin()) {
      return forget(place);
    }
    forget(oldest(Tier::Host));
  }
  const int refuge = host.free.back();
  host.free.pop_back();
  to_host[refuge] = place.index;
  file(unfile(place), {Tier::Host, refuge});
}

auto BlockIndex::unfile(BlockPlace place) -> std::shared_ptr<Entry> {
  Record& block = record(place);
  if (block.holders == 0) {
    pool(place.tier).cached.erase(block.entry->turn());
    pool(place.tier).free.push_back(place.index);
  }
  pool(place.tier).published[place.index] = false;
  return std::move(block.entry);
}

void BlockIndex::file(const std::shared_ptr<Entry>& entry, BlockPlace place) {
  entry->place = place;
  record(place).entry = entry;
  pool(place.tier).published[place.index] = true;
  if (record(place).holders == 0) pool(place.tier).cached.insert(entry->turn());
}

void BlockIndex::forget(BlockPlace place) {
  if (is_published(place)) entries_.erase(unfile(place)->key);
}

void BlockIndex::publish(const Prefix& prefix, std::span<const BlockPlace> blocks) {
  std::shared_ptr<Entry> parent;
  for (int page = 0; page < full_pages(prefix, blocks.size()); ++page) {
    std::string key = key_of(prefix, page, parent.get());
    if (const auto known = entries_.find(key); known != entries_.end()) {
      parent = known->second;
      // Another block has it too, which this use keeps from going before the pages after it.
      hold(parent->place);
      release(parent->place);
      continue;
    }
    forget(blocks[page]);
    parent = std::make_shared<Entry>(Entry{std::move(key), ++clock_, parent, page});
    entries_[parent->key] = parent;
    file(parent, blocks[page]);
  }
}

void BlockIndex::forget_all() {
  for (const Tier tier : {Tier::Host, Tier::Device}) {
    for (int index = size(tier) - 1; index >= 0; --index) forget({tier, index});
  }
}

bool BlockIndex::is_free(BlockPlace place) const {
  return record(place).holders == 0 && !is_published(place);
}

BlockCounts BlockIndex::counts() const {
  const auto count = [&](Tier tier) {
    const auto free = static_cast<int>(pool(tier).free.size());
    const auto cached = static_cast<int>(pool(tier).cached.size());
    return TierCounts{free, cached, size(tier) - free - cached};
  };
  return {count(Tier::Host), count(Tier::Device), evicted_, restored_};
}

}  // namespace draftgraph
