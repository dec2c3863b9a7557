#include "bindings/python/bench_bindings.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bench/accept_step.hpp"
#include "bench/capture_cost.hpp"
#include "bench/draft_step.hpp"
#include "bench/engine_steps.hpp"
#include "bench/exchanges.hpp"
#include "bench/guard_cost.hpp"
#include "bench/memory_moves.hpp"
#include "bench/select_chain.hpp"
#include "bench/synthetic_schedule.hpp"
#include "bench/target_pass.hpp"
#include "bench/whole_round.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::bench {
namespace {

void bind_guard_costs(nb::module_& module) {
  nb::class_<GuardCost>(module, "GuardCost")
      .def_ro("guarded", &GuardCost::guarded)
      .def_ro("bare", &GuardCost::bare);
  for (const auto& [name, time] : {std::pair("time_launch_guards", &time_launch_guards),
                                   std::pair("time_replay_guards", &time_replay_guards)}) {
    module.def(
        name, [time](const RankGroup& group, int repeats) { return time(*group.rank(0), repeats); },
        "group"_a, "repeats"_a);
  }
}

void bind_records(nb::module_& module) {
  nb::class_<ModelShape>(module, "ModelShape")
      .def_ro("hidden", &ModelShape::hidden)
      .def_ro("mlp", &ModelShape::mlp)
      .def_ro("layers", &ModelShape::layers)
      .def_ro("heads", &ModelShape::heads)
      .def_ro("kv_heads", &ModelShape::kv_heads)
      .def_ro("head_size", &ModelShape::head_size)
      .def_ro("vocabulary", &ModelShape::vocabulary)
      .def_ro("normed_heads", &ModelShape::normed_heads)
      .def_ro("tied_embeddings", &ModelShape::tied_embeddings)
      .def_ro("taps", &ModelShape::taps)
      .def_ro("draft_layers", &ModelShape::draft_layers)
      .def_ro("drafts", &ModelShape::drafts)
      .def_ro("markov_rank", &ModelShape::markov_rank)
      .def_ro("method", &ModelShape::method)
      .def_ro("draft_vocabulary", &ModelShape::draft_vocabulary)
      .def_ro("head_rank", &ModelShape::head_rank)
      .def_ro("shortlist", &ModelShape::shortlist);
  module.def("find_shape", &find_shape, "name"_a, "drafter"_a = "dspark");
  nb::class_<Load>(module, "Load")
      .def(
          "__init__",
          [](Load* self, int batch, int context, std::vector<int> contexts, float temperature,
             int top_k, float top_p) {
            new (self) Load{batch,
                            context,
                            std::move(contexts),
                            {.temperature = temperature, .top_k = top_k, .top_p = top_p}};
          },
          "batch"_a, "context"_a, "contexts"_a = std::vector<int>(), "temperature"_a = 1.0F,
          "top_k"_a = 0, "top_p"_a = 1.0F);
  nb::class_<RoundTimes>(module, "RoundTimes")
      .def_ro("host", &RoundTimes::host)
      .def_ro("device", &RoundTimes::device);
  nb::class_<CaptureCost>(module, "CaptureCost")
      .def_ro("buckets", &CaptureCost::buckets)
      .def_ro("priming_ms", &CaptureCost::priming_ms)
      .def_ro("capture_ms", &CaptureCost::capture_ms)
      .def_ro("scratch_bytes", &CaptureCost::scratch_bytes)
      .def_ro("graph_bytes", &CaptureCost::graph_bytes)
      .def_ro("costed_bytes", &CaptureCost::costed_bytes)
      .def_ro("other_bytes", &CaptureCost::other_bytes);
  nb::class_<Exchanges>(module, "Exchanges")
      .def_ro("count", &Exchanges::count)
      .def_ro("bytes", &Exchanges::bytes);
}

void bind_loaded_models(nb::module_& module) {
  nb::class_<DraftStep>(module, "DraftStep")
      .def(nb::init<std::shared_ptr<RankGroup>, const ModelShape&, const std::vector<Load>&, int>(),
           "group"_a, "shape"_a, "loads"_a, "shards"_a)
      .def("time", &DraftStep::time, "load"_a, "replays"_a, "pause_ms"_a = 0);
  nb::class_<TargetPass>(module, "TargetPass")
      .def(
          "__init__",
          [](TargetPass* self, const RankGroup& group, const ModelShape& shape,
             const std::vector<Load>& loads,
             int tokens) { new (self) TargetPass(group.rank(0), shape, loads, tokens); },
          "group"_a, "shape"_a, "loads"_a, "tokens"_a)
      .def("time", &TargetPass::time, "load"_a, "replays"_a);
  nb::class_<WholeRound>(module, "WholeRound")
      .def(
          "__init__",
          [](WholeRound* self, const RankGroup& group, const ModelShape& shape,
             const std::vector<Load>& loads,
             int rounds) { new (self) WholeRound(group.rank(0), shape, loads, rounds); },
          "group"_a, "shape"_a, "loads"_a, "rounds"_a)
      .def("time", [](WholeRound& self, const Load& load) { return self.time(load); }, "load"_a);
}

void bind_schedule(nb::module_& module) {
  nb::class_<ScheduledRounds>(module, "ScheduledRounds")
      .def_ro("rows", &ScheduledRounds::rows)
      .def_ro("tokens", &ScheduledRounds::tokens)
      .def_ro("ms", &ScheduledRounds::ms);
  nb::class_<ScheduleEffect>(module, "ScheduleEffect")
      .def_ro("batch", &ScheduleEffect::batch)
      .def_ro("off", &ScheduleEffect::off)
      .def_ro("on", &ScheduleEffect::on);
  module.def(
      "measure_schedule",
      [](const RankGroup& group, const ModelShape& shape, const std::vector<Load>& loads,
         double accepted_length, int rounds) {
        return measure_schedule(group.rank(0), shape, loads, accepted_length, rounds);
      },
      "group"_a, "shape"_a, "loads"_a, "accepted_length"_a, "rounds"_a);
}

void bind_measurements(nb::module_& module) {
  module.def(
      "measure_bandwidth", [](const RankGroup& group) { return measure_bandwidth(*group.rank(0)); },
      "group"_a);
  module.def(
      "time_select_chain",
      [](const RankGroup& group, const ModelShape& shape, int batch, int replays) {
        return time_select_chain(*group.rank(0), shape, batch, replays);
      },
      "group"_a, "shape"_a, "batch"_a, "replays"_a);
  module.def(
      "time_accept",
      [](const RankGroup& group, const ModelShape& shape, const Load& load, int replays) {
        return time_accept(*group.rank(0), shape, load, replays);
      },
      "group"_a, "shape"_a, "load"_a, "replays"_a);
  module.def(
      "measure_capture",
      [](const RankGroup& group, const ModelShape& shape, int context) {
        return measure_capture(group.rank(0), shape, context);
      },
      "group"_a, "shape"_a, "context"_a);
  module.def("time_rounds", &time_rounds, "group"_a, "shape"_a, "load"_a, "rounds"_a,
             "streams_layers"_a = false);
  module.def("time_prefill", &time_prefill, "group"_a, "shape"_a, "tokens"_a, "repeats"_a,
             "prompts"_a = 1);
  module.def("count_exchanges", &count_exchanges, "shape"_a, "batch"_a);
  module.def("time_all_reduce", &time_all_reduce, "group"_a, "shape"_a, "batch"_a, "replays"_a);
}

void bind_memory_moves(nb::module_& module) {
  module.def(
      "time_plain_copy",
      [](const RankGroup& group, std::size_t bytes, bool to_device, int repeats) {
        return time_plain_copy(*group.rank(0), bytes, to_device, repeats);
      },
      "group"_a, "size"_a, "to_device"_a, "repeats"_a);
  module.def(
      "time_scattered_copy",
      [](const RankGroup& group, int blocks, int block_bytes, bool to_device, int repeats) {
        return time_scattered_copy(*group.rank(0), blocks, block_bytes, to_device, repeats);
      },
      "group"_a, "blocks"_a, "block_bytes"_a, "to_device"_a, "repeats"_a);
  module.def("streamed_bytes", &streamed_bytes, "shape"_a);
  module.def("save_random_drafter", &save_random_drafter, "shape"_a, "folder"_a);
  module.def("random_target", &random_target, "shape"_a);
  module.def("random_drafter", &random_drafter, "shape"_a);
}

}  // namespace

void bind(nb::module_& module) {
  bind_records(module);
  bind_guard_costs(module);
  bind_loaded_models(module);
  bind_schedule(module);
  bind_measurements(module);
  bind_memory_moves(module);
}

}  // namespace draftgraph::bench
