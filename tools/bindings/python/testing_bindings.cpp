#include "bindings/python/testing_bindings.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/recording_driver.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

struct LoggedModel {
  explicit LoggedModel(const CpuModelOptions& options) : model(make_cpu_driver(options)) {}

  std::shared_ptr<CpuDriver> model;
  std::shared_ptr<RecordingDriver> log = std::make_shared<RecordingDriver>(model);
};

}  // namespace

void bind_testing(nb::module_& module) {
  nb::enum_<CallKind>(module, "CallKind")
      .value("allocate", CallKind::Allocate)
      .value("free", CallKind::Free)
      .value("copy", CallKind::Copy)
      .value("zero", CallKind::Zero)
      .value("create_stream", CallKind::CreateStream)
      .value("launch", CallKind::Launch)
      .value("begin_capture", CallKind::BeginCapture)
      .value("launch_graph", CallKind::LaunchGraph);
  nb::class_<Call>(module, "Call")
      .def_ro("kind", &Call::kind)
      .def_ro("device", &Call::device)
      .def_ro("captured", &Call::captured)
      .def_ro("name", &Call::name);
  nb::class_<LoggedModel>(module, "LoggedModel")
      .def(
          "__init__",
          [](LoggedModel* self, int devices, std::uint64_t seed) {
            new (self) LoggedModel({.devices = devices, .seed = seed});
          },
          "devices"_a, "seed"_a)
      .def_prop_ro("driver", [](LoggedModel& self) -> std::shared_ptr<Driver> { return self.log; })
      .def("calls", [](LoggedModel& self) { return self.log->calls(); })
      .def("clear", [](LoggedModel& self) { self.log->clear(); })
      .def(
          "kill", [](LoggedModel& self, int device) { self.model->kill(device); }, "device"_a,
          WithoutGil())
      .def(
          "take_findings",
          [](LoggedModel& self) {
            std::vector<std::string> findings;
            for (const ModelFinding& each : self.model->take_findings()) {
              findings.push_back(concat(each));
            }
            return findings;
          },
          WithoutGil());
}

}  // namespace draftgraph::python
