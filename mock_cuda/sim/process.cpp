#include "sim/process.hpp"

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "draftgraph/internal/fail.hpp"
#include "sim/idle_runner.hpp"
#include "sim/report_file.hpp"

namespace draftgraph::sim {
namespace {

using nlohmann::json;

json read_settings() {
  const char* text = std::getenv("DRAFTGRAPH_SIM");
  return text != nullptr ? json::parse(text) : json::object();
}

CpuModelOptions options_from(const json& settings) {
  CpuModelOptions options{settings.value("devices", 2), settings.value("seed", std::uint64_t{0}),
                          settings.value("integrated", false)};
  options.patience =
      std::chrono::milliseconds(settings.value("patience_ms", options.patience.count()));
  return options;
}

struct Process {
  explicit Process(const json& settings)
      : reports(settings.value("reports", "")),
        graph_folder(settings.value("graphs", "")),
        model(
            options_from(settings), [this](const mock::Report& report) { publish(report); }, true) {
    for (const json& plan : settings.value("fail", json::array())) {
      model.fail_call(plan[0].get<std::string>(), plan[1]);
    }
    for (const json& plan : settings.value("stall", json::array())) {
      model.scheduler.stall(plan[0], mock::kNever, plan[1]);
    }
    for (const json& plan : settings.value("kill", json::array()))
      model.scheduler.kill(plan[0], plan[1]);
    reports.note("started");
    run_work_while_idle(model);
  }

  void publish(const mock::Report& report) const {
    reports.write(report);
    if (report.finding.rule != "deadlock") return;
    std::fflush(stdout);
    std::_Exit(EXIT_FAILURE);
  }

  ReportFile reports;
  std::filesystem::path graph_folder;
  int graphs_exported = 0;
  bool skipped_a_kernel = false;
  mock::Model model;
};

std::atomic<pid_t> started_by = 0;

Process& process() {
  static Process& instance = *[] {
    auto* made = new Process(read_settings());
    started_by = getpid();
    return made;
  }();
  return instance;
}

// Work that nobody waited for is still checked, but what it would touch may be gone.
[[gnu::destructor]] void check_unfinished_work() {
  if (started_by != getpid()) return;
  model().inspect("exit", [](mock::Call&) {
    model().executor.stop_running_code();
    while (model().scheduler.run_some()) {
    }
    if (!model().scheduler.is_waiting_at_a_gate()) return;
    mock::Finding finding{"rank-mismatch",
                          "the program ended with a collective that can never finish"};
    model().scheduler.describe_waits(finding);
    model().reporter.report(finding);
  });
}

}  // namespace

mock::Model& model() { return process().model; }

void report_unsupported(mock::Call& call, std::string_view what) {
  model().reporter.report(
      mock::Finding{"unsupported-call",
                    concat(what, " is not modelled, so it fails here and the run proves less"),
                    {{"called", call.site()}}});
}

void report_unsupported(const char* call) {
  model().inspect(call, [&](mock::Call& current) { report_unsupported(current, call); });
}

void note_kernel_without_twin() {
  if (!std::exchange(process().skipped_a_kernel, true)) process().reports.note("skipped kernels");
}

void export_graph(const mock::Graph& graph) {
  Process& state = process();
  if (state.graph_folder.empty()) return;
  const std::filesystem::path file =
      state.graph_folder / concat(getpid(), "-", ++state.graphs_exported);
  std::ofstream(file) << to_dot(mock::shape_of(graph));
}

}  // namespace draftgraph::sim
