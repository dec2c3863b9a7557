#include "bindings/python/tensor_export.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/gil.hpp"
#include "bindings/python/ordered_rank.hpp"
#include "bindings/python/rank_bindings.hpp"
#include "draftgraph/internal/fail.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace draftgraph::python {
namespace {

using Exported = nb::ndarray<nb::array_api>;
using Shape = std::vector<std::size_t>;

// Pinned memory goes as the CPU's, since PyTorch refuses DLPack's own name for it.
Exported export_buffer(const Buffer& buffer, const OrderedRank& rank, nb::handle owner,
                       nb::dlpack::dtype dtype, const Shape& shape, const std::int64_t* strides) {
  const bool on_host = rank.rank()->device_info().is_virtual || buffer.kind() != MemoryKind::Device;
  return {buffer.data(),
          shape.size(),
          shape.data(),
          owner,
          strides,
          dtype,
          on_host ? nb::device::cpu::value : nb::device::cuda::value,
          on_host ? 0 : rank.rank()->device()};
}

// `shape` is [rows], [rows, columns], or that with its rows in groups.
Exported export_as(const Matrix& matrix, const OrderedRank& rank, const Shape& shape) {
  std::vector<std::int64_t> strides{matrix.stride, 1};
  if (shape.size() == 3)
    strides.insert(strides.begin(), std::int64_t{matrix.stride} * static_cast<int>(shape[1]));
  const ElementType type =
      ElementType::named(is_float(matrix.dtype) ? std::string(name_of(matrix.dtype))
                                                : concat("i", 8 * size_of(matrix.dtype)));
  return export_buffer(matrix.buffer, rank, nb::find(matrix), {type.code, type.bits, 1}, shape,
                       strides.data());
}

// `shape` has as many elements as its own.
Exported export_as(const Tensor& tensor, const OrderedRank& rank, const Shape& shape) {
  return export_buffer(tensor.buffer, rank, nb::find(tensor),
                       {tensor.type.code, tensor.type.bits, 1}, shape, nullptr);
}

template <typename View>
nb::class_<View> bind_view(nb::module_& module, const char* name) {
  const auto check_readable = [](const View& self, const OrderedRank& rank) {
    if (!rank.rank()->device_info().holds_data) {
      fail(ErrorCode::Misuse, "a planned rank's memory does not exist, so it has no views");
    }
    if (self.buffer.is_asleep()) {
      fail(ErrorCode::Misuse, "that memory is asleep; wake it first [stale-pointer]");
    }
  };
  return nb::class_<View>(module, name)
      .def("check_readable", check_readable, "rank"_a)
      .def("export", nb::overload_cast<const View&, const OrderedRank&, const Shape&>(&export_as),
           "rank"_a, "shape"_a,
           nb::sig(
               "def export(self, rank: Rank, shape: collections.abc.Sequence[int]) -> typing.Any"));
}

}  // namespace

std::shared_ptr<Tensor> lend(const Tensor& tensor) {
  return make_shared_without_gil<Tensor>(tensor);
}

Tensor as_bytes(const Buffer& buffer) {
  return {buffer, {}, {static_cast<std::int64_t>(buffer.size())}};
}

void bind_exports(nb::module_& module) {
  bind_view<Matrix>(module, "Matrix")
      .def_ro("rows", &Matrix::rows)
      .def_ro("columns", &Matrix::columns);
  bind_view<Tensor>(module, "Tensor").def_ro("shape", &Tensor::shape);
  module.def(
      "lend_results",
      [](OrderedRank& rank, const StreamPair& stream) { rank.lend_results(view_of(stream)); },
      "rank"_a, "stream"_a, WithoutGil());
}

}  // namespace draftgraph::python
