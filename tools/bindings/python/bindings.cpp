// draftgraph._native: what the package needs of the library. It is not a public interface.
#include <nanobind/nanobind.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/bench_bindings.hpp"
#include "bindings/python/block_bindings.hpp"
#include "bindings/python/compress_bindings.hpp"
#include "bindings/python/doctor_bindings.hpp"
#include "bindings/python/drafter_bindings.hpp"
#include "bindings/python/engine_bindings.hpp"
#include "bindings/python/gil.hpp"
#include "bindings/python/inspect_bindings.hpp"
#include "bindings/python/memory_bindings.hpp"
#include "bindings/python/messages.hpp"
#include "bindings/python/rank_bindings.hpp"
#include "bindings/python/tensor_export.hpp"
#include "bindings/python/testing_bindings.hpp"
#include "draftgraph/checkpoint.hpp"
#include "draftgraph/cpu_driver.hpp"
#include "draftgraph/cuda_driver.hpp"
#include "draftgraph/error.hpp"
#include "draftgraph/matrix.hpp"
#include "draftgraph/rank_group.hpp"
#include "graphs/thread_state.hpp"
#include "model/checkpoint/generation_config.hpp"
#include "model/checkpoint/known_keys.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph {
namespace {

using python::WithoutGil;

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    failing_the_capture([&] { std::rethrow_exception(thrown); });
  } catch (const Error& error) {
    const nb::module_ errors = nb::module_::import_("draftgraph._error");
    const nb::object raised = errors.attr("Error")(
        python::decoded(error.what()), errors.attr("ErrorCode")(static_cast<int>(error.code())),
        error.culprit());
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

// One for the process, so that a GPU's memory figures cover every group. Python's lock guards it.
std::shared_ptr<Driver> share_cuda_driver() {
  static std::weak_ptr<Driver> known;
  std::shared_ptr<Driver> driver = known.lock();
  if (!driver) known = driver = make_cuda_driver();
  return driver;
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("uuid", &DeviceInfo::uuid)
      .def_ro("compute_capability", &DeviceInfo::compute_capability)
      .def_ro("sm_count", &DeviceInfo::sm_count);
  nb::class_<Driver>(module, "Driver")
      .def("device_count", &Driver::device_count)
      .def("device_info", &Driver::device_info, "device"_a)
      .def("can_map_peer", &Driver::can_map_peer, "device"_a, "peer"_a);
  module.def("cuda_device_count", &cuda_device_count);
  module.def("make_cuda_driver", &share_cuda_driver);
  module.def(
      "make_cpu_driver",
      [](int devices) -> std::shared_ptr<Driver> { return make_cpu_driver(devices); },
      "device_count"_a);
}

template <typename Ranks>
void make_group(RankGroup* self, const std::shared_ptr<Driver>& driver, const Ranks& ranks,
                const Deadlines& deadlines, const TransportOptions& transport) {
  new (self) RankGroup(driver, ranks, deadlines, transport);
}

std::string first_ranks_value(RankGroup& group, const std::string& choice,
                              const std::string& mine) {
  std::string first;
  group.run([&](Rank& rank) {
    const std::vector<std::string> all = rank.agree(choice, mine);
    if (&rank == group.local_ranks().front().get()) first = all.front();
  });
  return first;
}

void bind_groups(nb::module_& module) {
  using std::chrono::milliseconds;
  nb::enum_<Transport>(module, "Transport")
      .value("auto", Transport::Auto)
      .value("peer", Transport::Peer)
      .value("nccl", Transport::Nccl);
  nb::class_<TransportOptions>(module, "TransportOptions")
      .def(
          "__init__",
          [](TransportOptions* self, Transport transport, std::optional<int> spare_sms) {
            new (self) TransportOptions{.transport = transport, .spare_sms = spare_sms};
          },
          "transport"_a, "spare_sms"_a.none());
  nb::class_<Deadlines>(module, "Deadlines")
      .def(nb::init<>())
      .def(nb::init<milliseconds, milliseconds, milliseconds>(), "host"_a, "device"_a,
           "nccl_grace"_a);
  nb::class_<Membership>(module, "Membership")
      .def_ro("rank", &Membership::rank)
      .def_ro("world_size", &Membership::world_size)
      .def_rw("device", &Membership::device);
  module.def("membership_from_launcher", &membership_from_launcher, "deadlines"_a);
  nb::class_<RankGroup>(module, "RankGroup")
      .def("__init__", &make_group<std::vector<int>>, "driver"_a, "devices"_a, "deadlines"_a,
           "transport"_a)
      .def("__init__", &make_group<Membership>, "driver"_a, "membership"_a, "deadlines"_a,
           "transport"_a)
      .def("first_ranks_value", &first_ranks_value, "choice"_a, "mine"_a, WithoutGil())
      .def(
          "available_memory",
          [](const RankGroup& group) {
            const Rank& first = *group.local_ranks().front();
            return first.driver()->available_memory(first.device());
          },
          WithoutGil())
      .def_prop_ro("world_size", &RankGroup::world_size)
      .def_prop_ro("local_size", [](const RankGroup& group) { return group.local_ranks().size(); })
      .def_prop_ro("card_count", &RankGroup::card_count)
      .def_prop_ro("evidence", &RankGroup::evidence)
      .def_prop_ro("device_name", [](const RankGroup& group) {
        return group.local_ranks().front()->device_info().name;
      });
}

void bind_models(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("bf16", DType::BF16)
      .value("fp16", DType::F16)
      .value("fp32", DType::F32);
  nb::class_<Checkpoint>(module, "Checkpoint").def_prop_ro("name", &Checkpoint::name);
  module.def("open_config", &open_config, "folder"_a);
  module.def("open_checkpoint", &open_checkpoint, "folder"_a);
  module.def("with_random_weights", &with_random_weights, "settings"_a);
  module.def("override_config", &override_config, "checkpoint"_a, "json"_a);
  module.def("override_generation_config", &override_generation_config, "target"_a, "json"_a);
  module.def("advised_sampling", &advised_sampling, "target"_a);
  module.def("unsupported_generation_keys", [] {
    std::vector<std::pair<std::string, std::string>> off_values;
    off_values.reserve(kUnsupportedGeneration.size() + kUnsupportedSampling.size());
    for (const auto& [key, off] : kUnsupportedGeneration) off_values.emplace_back(key, off);
    for (const auto& [key, off] : kUnsupportedSampling) off_values.emplace_back(key, off);
    return off_values;
  });
}

}  // namespace
}  // namespace draftgraph

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // other libraries' views of our memory may last until the exit
  nb::register_exception_translator(draftgraph::translate_error);
  module.attr("version") = DRAFTGRAPH_VERSION;
  draftgraph::bind_devices(module);
  draftgraph::bind_groups(module);
  draftgraph::bind_models(module);
  draftgraph::python::bind_ranks(module);
  draftgraph::python::bind_testing(module);
  draftgraph::python::bind_exports(module);
  draftgraph::python::bind_drafting(module);
  draftgraph::python::bind_memory(module);
  draftgraph::python::bind_blocks(module);
  draftgraph::python::bind_engine(module);
  draftgraph::python::bind_inspection(module);
  draftgraph::python::bind_compression(module);
  draftgraph::bench::bind(module);
  draftgraph::doctor::bind(module);
}
