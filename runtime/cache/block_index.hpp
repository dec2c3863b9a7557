#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>

#include "core/copy.hpp"
#include "draftgraph/block_manager.hpp"

namespace draftgraph {

struct BlockPlace {
  Tier tier = Tier::Device;
  int index = 0;
};

// Who holds each block, which prefix it has, and what goes next. Host only, for one thread.
class BlockIndex {
 public:
  // Blocks that have been taken, and the copies that must be made, in this order, before any use.
  struct Claim {
    Tier tier = Tier::Device;
    std::vector<int> blocks;
    int found = 0;  // of the first ones, which hold the prefix
    std::vector<kernels::BlockMove> to_device;
    std::vector<kernels::BlockMove> swaps;  // to the device, each in exchange for an evicted block
    std::vector<kernels::BlockMove> to_host;
  };

  BlockIndex(int host_blocks, int device_blocks, int page_size);

  // The most blocks that a claim could have now. The host's tier takes no prefix.
  int room(Tier tier, const Prefix& prefix, int count) const;
  Claim claim(Tier tier, const Prefix& prefix, int count);
  // Its copies have failed, so the blocks that they were to fill hold nothing.
  void abandon(const Claim& claim);
  void release(BlockPlace place);

  void publish(const Prefix& prefix, std::span<const BlockPlace> blocks);
  bool is_published(BlockPlace place) const { return pool(place.tier).published[place.index]; }
  void forget_all();

  bool is_free(BlockPlace place) const;
  int size(Tier tier) const { return static_cast<int>(pool(tier).blocks.size()); }
  BlockCounts counts() const;

 private:
  // One page of a prefix. Its key has its tokens and its parent's number, or for the first page the
  // identity. Keys are compared whole, so no collision can give a prompt another's K and V.
  struct Entry {
    std::string key;
    std::uint64_t number = 0;
    std::weak_ptr<Entry> parent;
    int depth = 0;
    std::uint64_t last_used = 0;
    BlockPlace place;

    // A page is of no use without its parent, so of two that were last used together it goes first.
    auto turn() const { return std::tuple(last_used, -depth, place.index); }
  };

  struct Record {
    int holders = 0;
    std::shared_ptr<Entry> entry;
  };

  struct Pool {
    std::vector<Record> blocks;
    std::vector<bool> published;  // which have an entry; small enough for a CPU's cache
    std::vector<int> free;
    std::set<std::tuple<std::uint64_t, int, int>> cached;  // by turn
  };

  Pool& pool(Tier tier) { return pools_[static_cast<int>(tier)]; }
  const Pool& pool(Tier tier) const { return pools_[static_cast<int>(tier)]; }
  Record& record(BlockPlace place) { return pool(place.tier).blocks[place.index]; }
  const Record& record(BlockPlace place) const { return pool(place.tier).blocks[place.index]; }

  int full_pages(const Prefix& prefix, std::size_t most) const;
  std::string key_of(const Prefix& prefix, int page, const Entry* parent) const;
  std::vector<std::shared_ptr<Entry>> find(const Prefix& prefix, int most) const;
  void hold(BlockPlace place);
  // Holds a block with no entry. `to_host` maps the host's blocks to those that are evicted there.
  int take(Tier tier, std::map<int, int>& to_host);
  void restore(const std::shared_ptr<Entry>& entry, Claim& claim);
  BlockPlace oldest(Tier tier) const { return {tier, std::get<2>(*pool(tier).cached.begin())}; }
  int take_free(Tier tier);
  void evict(BlockPlace place, std::map<int, int>& to_host);
  // Takes the entry off its block, which becomes free if nobody holds it.
  std::shared_ptr<Entry> unfile(BlockPlace place);
  void file(const std::shared_ptr<Entry>& entry, BlockPlace place);
  void forget(BlockPlace place);

  int page_size_;
  std::array<Pool, 2> pools_;
  std::unordered_map<std::string_view, std::shared_ptr<Entry>> entries_;  // by key
  std::uint64_t clock_ = 0;
  std::uint64_t evicted_ = 0;
  std::uint64_t restored_ = 0;
};

}  // namespace draftgraph
