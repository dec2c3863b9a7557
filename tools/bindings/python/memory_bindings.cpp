#include "bindings/python/memory_bindings.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/python/gil.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "bindings/python/rank_bindings.hpp"
#include "bindings/python/tensor_export.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/layer_offload.hpp"
#include "draftgraph/memory_plan.hpp"
#include "draftgraph/offload_policy.hpp"
#include "draftgraph/pinned_arena.hpp"
#include "memory/offload_flags.hpp"
#include "memory/packing.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

using Lent = std::map<std::string, std::shared_ptr<Tensor>>;

Lent lend(const Tensors& tensors) {
  Lent lent;
  for (const auto& [name, tensor] : tensors) lent[name] = python::lend(tensor);
  return lent;
}

// For the rank's stream, which then waits for whatever makes them.
Tensors import_all(OrderedRank& rank, const nb::dict& given) {
  TensorImport import(*rank.rank(), rank.rank()->stream());
  Tensors tensors;
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    tensors[name] = import.dense(concat("tensor '", name, "'").c_str(), value);
  }
  const GilRelease released;
  rank.enqueue(import, [] {});
  return tensors;
}

void bind_figures(nb::module_& module) {
  using Bytes = std::vector<std::size_t>;
  const auto listed = [](const MemoryBytes& bytes) {
    return Bytes{bytes.weights, bytes.kv, bytes.graphs, bytes.scratch, bytes.total};
  };
  nb::class_<MemoryUse>(module, "MemoryUse")
      .def_prop_ro("current", [=](const MemoryUse& use) { return listed(use.current); })
      .def_prop_ro("peak", [=](const MemoryUse& use) { return listed(use.peak); });
  nb::class_<MemoryPlan>(module, "MemoryPlan")
      .def_ro("device", &MemoryPlan::device)
      .def_ro("pinned_host_bytes", &MemoryPlan::pinned_host_bytes);
  module.def(
      "memory_use", [](const OrderedRank& rank) { return rank.rank()->memory_use(); }, "rank"_a);
  module.def(
      "reset_peak_memory", [](const OrderedRank& rank) { rank.rank()->reset_peak_memory(); },
      "rank"_a);
  // The caller keeps what it loads.
  module.def(
      "plan_memory",
      [](int world_size, const nb::callable& load) {
        return plan_memory(world_size, [&](const std::shared_ptr<RankGroup>& group) {
          call_back(load, group);
          return nullptr;
        });
      },
      "world_size"_a, "load"_a, WithoutGil());
}

void bind_arena(nb::module_& module) {
  nb::class_<PinnedArena>(module, "PinnedArena")
      .def_static(
          "of",
          [](OrderedRank& rank, const nb::dict& given) {
            const Tensors tensors = import_all(rank, given);
            const GilRelease released;
            std::shared_ptr<PinnedArena> arena;
            rank.alone(
                [&] { arena = make_shared_without_gil<PinnedArena>(*rank.rank(), tensors); });
            return arena;
          },
          "rank"_a, "tensors"_a)
      .def("views", [](const PinnedArena& self) { return lend(self.views()); })
      .def("region",
           [](const PinnedArena& self) -> std::optional<std::shared_ptr<Tensor>> {
             const Buffer region = self.region();
             if (region.empty()) return {};
             return python::lend(as_bytes(region));
           })
      .def("close", &PinnedArena::close, WithoutGil());
}

void bind_swap_space(nb::module_& module) {
  nb::enum_<Purpose>(module, "Purpose")
      .value("weights", Purpose::Weights)
      .value("kv", Purpose::Kv)
      .value("scratch", Purpose::Scratch);
  nb::class_<SwapSpace>(module, "SwapSpace")
      .def_static(
          "of",
          [](OrderedRank& rank, bool pin) {
            return make_shared_without_gil<SwapSpace>(*rank.rank(), pin);
          },
          "rank"_a, "pin_host_memory"_a)
      .def(
          "zeros",
          [](const SwapSpace& self, OrderedRank& rank, const std::vector<std::int64_t>& shape,
             std::string_view dtype, Purpose purpose) {
            Tensor tensor{{}, ElementType::named(dtype), shape};
            const std::size_t bytes = count_bytes("the tensor", tensor.type, shape);
            rank.alone([&] { tensor.buffer = self.allocate(bytes, purpose); });
            return python::lend(tensor);
          },
          "rank"_a, "shape"_a, "dtype"_a, "purpose"_a, WithoutGil())
      .def("sleep", &SwapSpace::sleep, WithoutGil())
      .def("wake", &SwapSpace::wake, WithoutGil())
      .def_prop_ro("is_asleep", &SwapSpace::is_asleep);
}

struct RankLayers {
  RankLayers(std::shared_ptr<OrderedRank> its_rank, const std::optional<SwapSpace>& space)
      : rank(std::move(its_rank)), offload(*rank->rank(), space) {}

  template <typename Call>
  auto alone(const Call& call) {
    decltype(call()) result{};
    rank->alone([&] { result = call(); });
    return result;
  }

  // A virtual device finishes each call, and a recorded one is a graph of its own, so there nothing
  // is fetched ahead.
  void step(const StreamPair& stream, int layer, bool is_leaving) {
    TensorImport none(*rank->rank(), view_of(stream));
    const bool looks_ahead = !rank->rank()->device_info().is_virtual;
    const bool has_next = looks_ahead && layer + 1 < offload.layers();
    rank->enqueue(none, [&] {
      Recorder recorder(*rank->rank(), none.stream());
      if (is_leaving) return has_next ? offload.wait(recorder, layer + 1) : void();
      if (layer == 0 || !looks_ahead) offload.prefetch(recorder, layer);
      if (has_next) offload.prefetch(recorder, layer + 1);
      offload.wait(recorder, layer);
    });
  }

  std::shared_ptr<OrderedRank> rank;
  LayerOffload offload;
};

void bind_layer_offload(nb::module_& module) {
  nb::class_<RankLayers>(module, "LayerOffload")
      .def_static("of",
                  &make_shared_without_gil<RankLayers, std::shared_ptr<OrderedRank>,
                                           std::optional<SwapSpace>>,
                  "rank"_a, "space"_a.none())
      .def(
          "attach",
          [](RankLayers& self, const nb::dict& given_weights, const nb::dict& given_buffers,
             bool offload_buffers) {
            const Tensors weights = import_all(*self.rank, given_weights);
            const Tensors buffers = import_all(*self.rank, given_buffers);
            const GilRelease released;
            return self.alone(
                [&] { return self.offload.attach(weights, buffers, offload_buffers); });
          },
          "weights"_a, "buffers"_a, "offload_buffers"_a)
      .def_prop_ro("layers", [](RankLayers& self) { return self.offload.layers(); })
      .def(
          "on_host",
          [](RankLayers& self, int layer) {
            return self.alone([&] { return lend(self.offload.on_host(layer)); });
          },
          "layer"_a, WithoutGil())
      .def(
          "on_device",
          [](RankLayers& self, int layer) {
            return self.alone([&] { return lend(self.offload.on_device(layer)); });
          },
          "layer"_a, WithoutGil())
      .def("step", &RankLayers::step, "stream"_a, "layer"_a, "is_leaving"_a, WithoutGil())
      .def(
          "begin_mutation",
          [](RankLayers& self, int layer) {
            return self.alone([&] {
              return make_shared_without_gil<LayerOffload::Mutation>(self.offload.mutate(layer));
            });
          },
          "layer"_a, WithoutGil())
      .def(
          "commit",
          [](RankLayers& self, const LayerOffload::Mutation& mutation) {
            self.rank->alone([&] { self.offload.commit(mutation); });
          },
          "mutation"_a, WithoutGil())
      .def(
          "detach",
          [](RankLayers& self) {
            std::vector<Lent> layers;
            for (const Tensors& layer : self.alone([&] { return self.offload.detach(); })) {
              layers.push_back(lend(layer));
            }
            return layers;
          },
          WithoutGil());
  nb::class_<LayerOffload::Mutation>(module, "Mutation")
      .def("tensors", [](const LayerOffload::Mutation& self) { return lend(self.tensors); });
}

std::vector<std::string_view> names_of(const OffloadFlags* only) {
  std::vector<std::string_view> names;
  for (const auto& [name, member] : kOffloadFlags) {
    if (only == nullptr || only->*member) names.push_back(name);
  }
  return names;
}

void bind_policy(nb::module_& module) {
  module.def("offload_names", [] { return names_of(nullptr); });
  nb::class_<MemorySettings>(module, "MemorySettings")
      .def(
          "__init__",
          [](MemorySettings* self, const std::vector<std::string>& offload, bool fuse_layers,
             bool pin_host_memory, std::optional<bool> unified_memory) {
            new (self) MemorySettings{{}, fuse_layers, pin_host_memory, unified_memory};
            for (const auto& [name, member] : kOffloadFlags) {
              self->offload.*member = std::ranges::count(offload, name) > 0;
            }
          },
          "offload"_a, "fuse_layers"_a, "pin_host_memory"_a, "unified_memory"_a.none())
      .def_prop_ro("offload", [](const MemorySettings& self) { return names_of(&self.offload); })
      .def_ro("fuse_layers", &MemorySettings::fuse_layers);
  nb::class_<OffloadPolicy>(module, "OffloadPolicy")
      .def_static("for_serving", &OffloadPolicy::for_serving, "asked"_a)
      .def_static("for_offline_work", &OffloadPolicy::for_offline_work, "asked"_a)
      .def(
          "classify",
          [](OffloadPolicy& self, const OrderedRank& on) {
            return self.classify(*on.rank()->driver(), on.rank()->device());
          },
          "rank"_a)
      .def(
          "finalize",
          [](OffloadPolicy& self, const OrderedRank& on) {
            return self.finalize(*on.rank()->driver(), on.rank()->device());
          },
          "rank"_a)
      .def_prop_ro("settings", &OffloadPolicy::settings);
}

}  // namespace

void bind_memory(nb::module_& module) {
  bind_figures(module);
  bind_arena(module);
  bind_swap_space(module);
  bind_layer_offload(module);
  bind_policy(module);
}

}  // namespace draftgraph::python
