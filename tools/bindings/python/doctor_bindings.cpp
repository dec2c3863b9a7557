#include "bindings/python/doctor_bindings.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "doctor/checks.hpp"
#include "draftgraph/cuda_driver.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::doctor {

void bind(nb::module_& module) {
  using python::WithoutGil;
  nb::class_<CudaVersions>(module, "CudaVersions")
      .def_ro("driver", &CudaVersions::driver)
      .def_ro("runtime", &CudaVersions::runtime)
      .def_ro("nccl", &CudaVersions::nccl);
  module.def("cuda_versions", &cuda_versions);
  nb::class_<Subject>(module, "Subject")
      .def(nb::init<std::shared_ptr<Driver>, std::vector<int>>(), "driver"_a, "devices"_a)
      .def("find_transport", &find_transport, WithoutGil())
      .def("check_discipline", &check_discipline, WithoutGil())
      .def("check_wrong_device", &check_wrong_device, WithoutGil())
      .def("check_sums", &check_sums, "transport"_a, "replays"_a, WithoutGil())
      .def("check_long_contexts", &check_long_contexts, "reference"_a, "target"_a, "drafter"_a,
           WithoutGil())
      .def("check_tokens", &check_tokens, "target"_a, "drafter"_a, "transport"_a, WithoutGil());
}

}  // namespace draftgraph::doctor
