#include "bindings/python/block_bindings.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "bindings/python/rank_bindings.hpp"
#include "bindings/python/tensor_export.hpp"
#include "draftgraph/block_manager.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

using Tokens = std::vector<std::int32_t>;
using Held = std::vector<std::shared_ptr<Block>>;

// Letting go of a block waits for another thread's copy.
Held hold(const std::vector<Block>& blocks) {
  Held held;
  for (const Block& block : blocks) held.push_back(make_shared_without_gil<Block>(block));
  return held;
}

struct RankBlocks {
  RankBlocks(std::shared_ptr<OrderedRank> its_rank, const BlockManagerOptions& options)
      : rank(std::move(its_rank)), type(options.shape.type), manager(*rank->rank(), options) {}

  // The rank's last call may have written a block that is about to move.
  StreamView after_rank(const StreamPair& stream) const {
    if (stream.first == rank->rank()->device()) rank->lend_results(view_of(stream));
    return view_of(stream);
  }

  std::shared_ptr<OrderedRank> rank;
  ElementType type;
  BlockManager manager;
};

std::shared_ptr<RankBlocks> make_manager(const std::shared_ptr<OrderedRank>& rank,
                                         const std::array<int, 4>& shape, std::string_view dtype,
                                         int host_blocks, int device_blocks,
                                         const std::optional<SwapSpace>& space) {
  const auto [layers, outer, page_size, inner] = shape;
  const BlockManagerOptions options{{layers, outer, page_size, inner, ElementType::named(dtype)},
                                    host_blocks,
                                    device_blocks,
                                    space};
  std::shared_ptr<RankBlocks> made;
  rank->alone([&] { made = make_shared_without_gil<RankBlocks>(rank, options); });
  return made;
}

std::shared_ptr<Tensor> lend_pool(const RankBlocks& self, Tier tier) {
  const Buffer pool = self.manager.pool(tier);
  const std::size_t stride = self.manager.block_stride();
  return lend({pool,
               self.type,
               {static_cast<std::int64_t>(pool.size() / stride),
                static_cast<std::int64_t>(stride / self.type.bytes())}});
}

void bind_records(nb::module_& module) {
  nb::enum_<Tier>(module, "Tier").value("host", Tier::Host).value("device", Tier::Device);
  nb::class_<Block>(module, "Block")
      .def_prop_ro("tier", &Block::tier)
      .def_prop_ro("index", &Block::pool_index)
      .def("tensor", [](const Block& self) { return lend(self.tensor()); })
      .def(
          "layer", [](const Block& self, int layer) { return lend(self.layer(layer)); }, "layer"_a);
  nb::class_<TierCounts>(module, "TierCounts")
      .def_ro("free", &TierCounts::free)
      .def_ro("cached", &TierCounts::cached)
      .def_ro("held", &TierCounts::held);
  nb::class_<BlockCounts>(module, "BlockCounts")
      .def_ro("host", &BlockCounts::host)
      .def_ro("device", &BlockCounts::device)
      .def_ro("evicted", &BlockCounts::evicted)
      .def_ro("restored", &BlockCounts::restored);
}

}  // namespace

void bind_blocks(nb::module_& module) {
  using Patience = BlockManager::Patience;
  using Blocks = std::vector<Block>;
  bind_records(module);
  nb::class_<RankBlocks>(module, "BlockManager")
      .def_static("of", &make_manager, "rank"_a, "shape"_a, "dtype"_a, "host_blocks"_a,
                  "device_blocks"_a, "space"_a.none(), WithoutGil())
      .def(
          "allocate",
          [](RankBlocks& self, Tier tier, int count, const StreamPair& stream, int patience_ms) {
            return hold(
                self.manager.allocate(tier, count, self.after_rank(stream), Patience(patience_ms)));
          },
          "tier"_a, "count"_a, "stream"_a, "patience_ms"_a, WithoutGil())
      .def(
          "lease",
          [](RankBlocks& self, std::string_view identity, const Tokens& tokens, int lookahead,
             int count, const StreamPair& stream, int patience_ms) {
            const Lease lease = self.manager.lease({identity, tokens, lookahead}, count,
                                                   self.after_rank(stream), Patience(patience_ms));
            return std::pair(hold(lease.blocks), lease.cached_tokens);
          },
          "identity"_a, "tokens"_a, "lookahead"_a, "count"_a, "stream"_a, "patience_ms"_a,
          WithoutGil())
      .def(
          "publish",
          [](RankBlocks& self, std::string_view identity, const Tokens& tokens, int lookahead,
             const Blocks& blocks) { self.manager.publish({identity, tokens, lookahead}, blocks); },
          "identity"_a, "tokens"_a, "lookahead"_a, "blocks"_a, WithoutGil())
      .def(
          "copy",
          [](RankBlocks& self, const Blocks& from, const Blocks& to, const StreamPair& stream) {
            self.manager.copy(from, to, self.after_rank(stream));
          },
          "source"_a, "target"_a, "stream"_a, WithoutGil())
      .def(
          "forget_prefixes", [](RankBlocks& self) { self.manager.forget_prefixes(); }, WithoutGil())
      .def(
          "counts", [](RankBlocks& self) { return self.manager.counts(); }, WithoutGil())
      .def("pool", &lend_pool, "tier"_a);
}

}  // namespace draftgraph::python
