#include "bindings/python/engine_bindings.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "bindings/python/messages.hpp"
#include "draftgraph/engine.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

void bind_requests(nb::module_& module) {
  using Penalty = std::optional<float>;
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<float, int, float, std::optional<std::uint64_t>, Penalty, Penalty, Penalty>(),
           "temperature"_a, "top_k"_a, "top_p"_a, "seed"_a.none(), "repetition_penalty"_a.none(),
           "presence_penalty"_a.none(), "frequency_penalty"_a.none())
      .def_ro("temperature", &Sampling::temperature)
      .def_ro("top_k", &Sampling::top_k)
      .def_ro("top_p", &Sampling::top_p)
      .def_ro("seed", &Sampling::seed);
  using Tokens = std::vector<std::int32_t>;
  nb::class_<Request>(module, "Request")
      .def(nb::init<Tokens, int, Sampling, bool, Tokens>(), "prompt"_a, "max_tokens"_a,
           "sampling"_a, "ignore_eos"_a, "stop_tokens"_a)
      .def_ro("prompt", &Request::prompt)
      .def_ro("sampling", &Request::sampling)
      .def_prop_ro("positions", [](const Request& request) {
        return std::ssize(request.prompt) + request.max_tokens;
      });
  nb::class_<TargetSpec>(module, "TargetSpec")
      .def_ro("vocabulary", &TargetSpec::vocabulary)
      .def_ro("max_context", &TargetSpec::max_context)
      .def_ro("repetition_penalty", &TargetSpec::repetition_penalty)
      .def_ro("presence_penalty", &TargetSpec::presence_penalty)
      .def_ro("frequency_penalty", &TargetSpec::frequency_penalty)
      .def_ro("unsupported", &TargetSpec::unsupported)
      .def_ro("unsupported_sampling", &TargetSpec::unsupported_sampling)
      .def("check", &TargetSpec::check, "request"_a);
  nb::class_<Round>(module, "Round")
      .def_ro("draft_ids", &Round::draft_ids)
      .def_ro("confidences", &Round::confidences)
      .def_ro("accepted", &Round::accepted)
      .def_ro("verified", &Round::verified);
  nb::enum_<Finish>(module, "Finish")
      .value("NOT_YET", Finish::NotYet)
      .value("LENGTH", Finish::Length)
      .value("STOP_TOKEN", Finish::StopToken)
      .value("INVALID_TARGET", Finish::InvalidTarget)
      .value("INVALID_DRAFT", Finish::InvalidDraft)
      .value("CANCELLED", Finish::Cancelled);
  nb::class_<Progress>(module, "Progress")
      .def_ro("request", &Progress::request)
      .def_ro("tokens", &Progress::tokens)
      .def_ro("round", &Progress::round)
      .def_ro("finish", &Progress::finish)
      .def_ro("cached_tokens", &Progress::cached_tokens)
      .def_ro("seed", &Progress::seed);
}

void bind_stats(nb::module_& module) {
  nb::class_<DeviceTimes>(module, "DeviceTimes")
      .def_ro("prefill", &DeviceTimes::prefill)
      .def_ro("draft", &DeviceTimes::draft)
      .def_ro("verify", &DeviceTimes::verify)
      .def_ro("accept", &DeviceTimes::accept)
      .def_ro("insert", &DeviceTimes::insert);
  nb::class_<HostTimes>(module, "HostTimes")
      .def_ro("plan", &HostTimes::plan)
      .def_ro("wait", &HostTimes::wait);
  nb::class_<GraphStats>(module, "GraphStats")
      .def_ro("hits", &GraphStats::hits)
      .def_ro("captures", &GraphStats::captures)
      .def_ro("eager_runs", &GraphStats::eager_runs)
      .def_ro("rows", &GraphStats::rows)
      .def_ro("padding_rows", &GraphStats::padding_rows)
      .def_ro("capture_ms", &GraphStats::capture_ms)
      .def_ro("bytes", &GraphStats::bytes);
  nb::class_<RoundCost>(module, "RoundCost")
      .def_ro("batch", &RoundCost::batch)
      .def_ro("rows", &RoundCost::rows)
      .def_ro("ms", &RoundCost::ms);
  nb::class_<EngineStats>(module, "EngineStats")
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("running", &EngineStats::running)
      .def_ro("finished", &EngineStats::finished)
      .def_ro("cancelled", &EngineStats::cancelled)
      .def_ro("preemptions", &EngineStats::preemptions)
      .def_ro("prefill_tokens", &EngineStats::prefill_tokens)
      .def_ro("cached_tokens", &EngineStats::cached_tokens)
      .def_ro("output_tokens", &EngineStats::output_tokens)
      .def_ro("rounds", &EngineStats::rounds)
      .def_ro("verified", &EngineStats::verified)
      .def_ro("accepted", &EngineStats::accepted)
      .def_ro("device_ms", &EngineStats::device_ms)
      .def_ro("host_ms", &EngineStats::host_ms)
      .def_ro("graphs", &EngineStats::graphs)
      .def_ro("memory", &EngineStats::memory)
      .def_ro("accepted_length", &EngineStats::accepted_length)
      .def_ro("warnings", &EngineStats::warnings);
}

void bind_options(nb::module_& module) {
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def(nb::init<>())
      .def_rw("dtype", &EngineOptions::dtype)
      .def_rw("max_batch", &EngineOptions::max_batch)
      .def_rw("max_context", &EngineOptions::max_context)
      .def_rw("kv_tokens", &EngineOptions::kv_tokens)
      .def_rw("check_ranks", &EngineOptions::check_ranks)
      .def_rw("reuse_prefixes", &EngineOptions::reuse_prefixes)
      .def_rw("memory", &EngineOptions::memory)
      .def_rw("host_kv_tokens", &EngineOptions::host_kv_tokens)
      .def_rw("draft_tokens", &EngineOptions::draft_tokens)
      .def_rw("taps", &EngineOptions::taps)
      .def_rw("round_after_last_token", &EngineOptions::round_after_last_token)
      .def_rw("max_waiting", &EngineOptions::max_waiting)
      .def_rw("prefill_tokens", &EngineOptions::prefill_tokens)
      .def_rw("schedule_drafts", &EngineOptions::schedule_drafts)
      .def_rw("seed", &EngineOptions::seed, nb::for_setter(nb::arg("value").none()));
}

std::shared_ptr<Engine> start(std::shared_ptr<RankGroup> group, const Checkpoint& target,
                              const Checkpoint* drafter, EngineOptions options,
                              nb::handle round_ms) {
  // The engine calls it only while it starts.
  if (!round_ms.is_none())
    options.round_ms = [=](int batch, int rows) {
      return call_back<double>(round_ms, batch, rows);
    };
  return make_shared_without_gil<Engine>(std::move(group), target, drafter, options);
}

// Python drops what a call returns if a signal's handler raises as it does so. The list keeps it.
void step_into(Engine& engine, nb::list progress) {
  std::vector<Progress> made;
  {
    const GilRelease released;
    made = engine.step();
  }
  for (Progress& one : made) progress.append(std::move(one));
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_requests(module);
  bind_stats(module);
  bind_options(module);
  nb::class_<Engine> engine(module, "Engine");
  engine
      .def_static("start", &start, "group"_a, "target"_a, "drafter"_a.none(), "options"_a,
                  "round_ms"_a.none() = nb::none(), WithoutGil())
      .def_static("describe", &Engine::describe, "target"_a)
      .def("submit", &Engine::submit, "request"_a)
      .def("cancel", &Engine::cancel, "request"_a)
      .def_prop_ro("seed", &Engine::seed)
      .def_prop_ro("transport", &Engine::transport)
      .def_prop_ro("warnings", [](const Engine& self) { return decoded(self.warnings()); })
      .def_prop_ro("drafter", &Engine::drafter, nb::rv_policy::copy)
      .def_prop_ro("offload_log", &Engine::offload_log)
      .def_prop_ro("round_costs", &Engine::round_costs)
      .def("kv_blocks", &Engine::kv_blocks)
      .def("stats", &Engine::stats)
      .def("idle", &Engine::idle)
      .def("is_asleep", &Engine::is_asleep)
      .def("step", &Engine::step, WithoutGil())
      .def("step_into", &step_into, "progress"_a);
  for (const auto& [name, call] : {std::pair("check", &Engine::check),
                                   {"reset", &Engine::reset},
                                   {"sleep", &Engine::sleep},
                                   {"wake", &Engine::wake}}) {
    engine.def(name, call, WithoutGil());
  }
}

}  // namespace draftgraph::python
