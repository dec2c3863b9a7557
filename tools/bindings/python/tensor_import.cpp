#include "bindings/python/tensor_import.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "memory/packing.hpp"

namespace nb = nanobind;

namespace draftgraph::python {
namespace {

bool is_writable(const DLManagedTensorVersioned& tensor) {
  return (tensor.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
}

// DLPack 1.3's table of C functions, which nanobind does not cover. Through it a tensor crosses in
// well under a microsecond, where __dlpack__() takes several.
const DLPackExchangeAPI* exchange_api_of(nb::handle tensor) {
  static const nb::handle kName = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsule = "dlpack_exchange_api";
  const nb::object table = nb::getattr(tensor.type(), kName, nb::none());
  if (PyCapsule_IsValid(table.ptr(), kCapsule) == 0) return nullptr;
  const auto* api =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(table.ptr(), kCapsule));
  return api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

template <typename... Parts>
[[noreturn]] void refuse(const char* name, const Parts&... parts) {
  fail(ErrorCode::InvalidInput, name, " ", parts...);
}

std::string listed(const std::int64_t* values, int count) {
  std::string text;
  for (const std::int64_t value : std::span(values, count)) {
    text += concat(text.empty() ? "" : ", ", value);
  }
  return concat("[", text, "]");
}

DType dtype_of(const char* name, DLDataType dtype) {
  const auto is = [&](DLDataTypeCode code, int bits) {
    return dtype.code == code && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(kDLInt, 32)) return DType::I32;
  if (is(kDLInt, 64)) return DType::I64;
  if (is(kDLFloat, 32)) return DType::F32;
  if (is(kDLBfloat, 16)) return DType::BF16;
  if (is(kDLFloat, 16)) return DType::F16;
  constexpr std::array kKinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  refuse(name, "has type ", dtype.code < kKinds.size() ? kKinds.at(dtype.code) : "float",
         int{dtype.bits}, ", but only int32, int64, bf16, fp16 and fp32 can be used");
}

bool is_on_host(DLDevice device) {
  const auto [type, index] = device;
  return type == kDLCPU || type == kDLCUDAHost;
}

std::int64_t stride_of(const DLTensor& layout, int axis) {
  if (layout.strides != nullptr) return layout.strides[axis];
  std::int64_t dense = 1;
  for (int later = axis + 1; later < layout.ndim; ++later) dense *= layout.shape[later];
  return dense;
}

bool is_being_captured(const Rank& rank, StreamView stream) {
  refuse_if_inherited(*rank.driver());
  return CaptureContext::active() ||
         (!rank.device_info().is_virtual && rank.driver()->is_capturing(stream));
}

// Only DLPack 1.0 has flags. A producer that is older refuses the argument, as the protocol
// foresees.
nb::object capsule_of(nb::handle tensor, nb::handle stream) {
  const nb::object call = tensor.attr("__dlpack__");
  try {
    return call(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return stream.is_none() ? call() : call(nb::arg("stream") = stream);
}

bool is_writable(nb::handle capsule) {
  constexpr const char* kVersioned = "dltensor_versioned";
  return PyCapsule_IsValid(capsule.ptr(), kVersioned) == 0 ||
         is_writable(*static_cast<DLManagedTensorVersioned*>(
             PyCapsule_GetPointer(capsule.ptr(), kVersioned)));
}

}  // namespace

TensorImport::TensorImport(const Rank& rank, StreamView stream)
    : rank_(rank), stream_(stream), is_captured_(is_being_captured(rank, stream)) {}

Matrix TensorImport::column(const char* name, nb::handle tensor) {
  if (tensor.is_none()) return {};
  return as_column(name, borrow(name, tensor));
}

Matrix TensorImport::written_column(const char* name, nb::handle tensor) {
  return tensor.is_none() ? Matrix{} : as_column(name, borrow_to_write(name, tensor));
}

Matrix TensorImport::as_column(const char* name, const Borrowed& borrowed) const {
  const DLTensor& layout = borrowed.layout;
  if (layout.ndim != 1 && (layout.ndim != 2 || layout.shape[1] != 1)) {
    refuse(name, "has shape ", listed(layout.shape, layout.ndim), ", but should have one axis");
  }
  return as_matrix(name, borrowed, 1);
}

Matrix TensorImport::rows(const char* name, nb::handle tensor, int requests) {
  return tensor.is_none() ? Matrix{} : as_rows(name, borrow(name, tensor), requests);
}

Matrix TensorImport::written_rows(const char* name, nb::handle tensor) {
  return tensor.is_none() ? Matrix{} : as_rows(name, borrow_to_write(name, tensor), 0);
}

Matrix TensorImport::written_pages(const char* name, nb::handle tensor) {
  return tensor.is_none() ? Matrix{} : as_matrix(name, borrow_to_write(name, tensor), 1);
}

TensorImport::Borrowed TensorImport::borrow_to_write(const char* name, nb::handle tensor) {
  Borrowed borrowed = borrow(name, tensor);
  if (!borrowed.is_writable) refuse(name, "is read-only, but the library writes to it");
  return borrowed;
}

Matrix TensorImport::as_rows(const char* name, const Borrowed& borrowed, int requests) const {
  const DLTensor& layout = borrowed.layout;
  if (layout.ndim < 2) {
    refuse(name, "has shape ", listed(layout.shape, layout.ndim), ", but should have rows too");
  }
  Matrix matrix = as_matrix(name, borrowed, layout.ndim - 1);
  const std::span row_axes(layout.shape, layout.ndim - 1);
  const auto first = std::ranges::find_if(row_axes, [](std::int64_t size) { return size > 1; });
  if (requests > 0 && first != row_axes.end() && *first != matrix.rows && *first != requests) {
    refuse(name, "has shape ", listed(layout.shape, layout.ndim),
           ", but should have flat rows, or a first axis of ", requests, " for the requests");
  }
  return matrix;
}

Matrix TensorImport::list(const char* name, nb::handle tensor) {
  if (tensor.is_none()) return {};
  const Borrowed borrowed = borrow(name, tensor);
  const int axes = borrowed.layout.ndim;
  return as_matrix(name, borrowed, axes < 2 ? axes : axes - 1);
}

Tensor TensorImport::dense(const char* name, nb::handle tensor) {
  const auto [layout, owner, is_writable] = borrow(name, tensor, true);
  Tensor found{
      {}, {layout.dtype.code, layout.dtype.bits}, {layout.shape, layout.shape + layout.ndim}};
  if (layout.dtype.lanes != 1) refuse(name, "has several values in each element");
  const std::size_t bytes = count_bytes(name, found.type, found.shape);
  std::int64_t dense_stride = 1;
  for (int axis = layout.ndim - 1; axis >= 0 && bytes > 0; dense_stride *= layout.shape[axis--]) {
    if (layout.shape[axis] == 1 || stride_of(layout, axis) == dense_stride) continue;
    refuse(name, "has strides ", listed(layout.strides, layout.ndim), " for shape ",
           listed(layout.shape, layout.ndim), "; make it contiguous");
  }
  const bool is_pageable = is_on_host(layout.device) && !rank_.device_info().is_virtual;
  found.buffer = Buffer::borrow(static_cast<std::byte*>(layout.data) + layout.byte_offset, bytes,
                                rank_.device(), owner,
                                is_pageable ? MemoryKind::Pageable : MemoryKind::Device);
  return found;
}

TensorImport::Borrowed TensorImport::borrow(const char* name, nb::handle tensor,
                                            bool may_be_on_host) {
  const auto check = [&](DLDevice device) {
    if (!may_be_on_host || !is_on_host(device)) expect_device(name, device);
    return device;
  };
  try {
    if (std::optional<Borrowed> direct = borrow_directly(tensor)) {
      check(direct->layout.device);
      return *std::move(direct);
    }
    if (!nb::hasattr(tensor, "__dlpack__")) {
      refuse(name, "has type ", nb::inst_name(tensor).c_str(), ", but should be a tensor");
    }
    const nb::object device = tensor.attr("__dlpack_device__")();
    return borrow_by_protocol(tensor,
                              check({static_cast<DLDeviceType>(nb::cast<int>(nb::int_(device[0]))),
                                     nb::cast<int>(nb::int_(device[1]))}));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();
    refuse(name, "cannot be shared through DLPack: ", reason.substr(0, reason.find('\n')));
  }
}

std::optional<TensorImport::Borrowed> TensorImport::borrow_directly(nb::handle tensor) {
  const DLPackExchangeAPI* api = exchange_api_of(tensor);
  if (api == nullptr) return {};
  DLManagedTensorVersioned* managed = nullptr;
  if (api->managed_tensor_from_py_object_no_sync(tensor.ptr(), &managed) != 0)
    throw nb::python_error();
  const auto release = [](DLManagedTensorVersioned* held) {
    if (held->deleter != nullptr) held->deleter(held);
  };
  Borrowed borrowed{managed->dl_tensor, std::shared_ptr<DLManagedTensorVersioned>(managed, release),
                    is_writable(*managed)};
  const auto [type, device] = borrowed.layout.device;
  if (type != kDLCUDA || is_captured_) return borrowed;
  void* current = nullptr;
  if (api->current_work_stream(type, device, &current) != 0) throw nb::python_error();
  if (current != stream_.handle) {
    producer_ = {device, current};
    unordered_.push_back(borrowed.owner);
  }
  return borrowed;
}

TensorImport::Borrowed TensorImport::borrow_by_protocol(nb::handle tensor, DLDevice device) {
  // In the protocol -1 orders nothing, and 1 is the default stream.
  const auto handle = std::max<std::intptr_t>(reinterpret_cast<std::intptr_t>(stream_.handle), 1);
  const nb::object source =
      capsule_of(tensor, is_on_host(device) ? nb::none() : nb::cast(is_captured_ ? -1 : handle));
  const bool can_be_written = is_writable(source);  // before the capsule is used up
  const auto array = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(source, *array, false)) {
    PyErr_SetString(PyExc_BufferError, "its type or layout is not one that DLPack has");
    throw nb::python_error();
  }
  unordered_.push_back(array);
  return {{.data = const_cast<void*>(array->data()),
           .device = device,
           .ndim = static_cast<std::int32_t>(array->ndim()),
           .dtype = {array->dtype().code, array->dtype().bits, array->dtype().lanes},
           .shape = const_cast<std::int64_t*>(array->shape_ptr()),
           .strides = const_cast<std::int64_t*>(array->stride_ptr())},
          array,
          can_be_written};
}

void TensorImport::expect_device(const char* name, DLDevice device) const {
  const auto [type, index] = device;
  const bool is_virtual = rank_.device_info().is_virtual;
  const bool on_gpu = type == kDLCUDA || type == kDLCUDAManaged;
  const bool on_host = is_on_host(device);
  if (is_virtual ? on_host : on_gpu && index == rank_.device()) return;
  const std::string elsewhere =
      on_host ? "the CPU" : concat("a device of DLPack type ", static_cast<int>(type));
  fail(ErrorCode::Misuse, name, " is on ", on_gpu ? concat("GPU ", index) : elsewhere,
       ", but rank ", rank_.index(), " is on ",
       is_virtual ? "a virtual device, which takes CPU tensors" : concat("GPU ", rank_.device()),
       " [wrong-device]");
}

Matrix TensorImport::as_matrix(const char* name, const Borrowed& tensor, int row_axes) const {
  const DLTensor& layout = tensor.layout;
  const DType dtype = dtype_of(name, layout.dtype);
  if (layout.ndim < row_axes) refuse(name, "has no axes");
  std::int64_t columns = 1;
  bool is_matrix = true;
  for (int axis = layout.ndim - 1; axis >= row_axes; columns *= layout.shape[axis--])
    is_matrix &= layout.shape[axis] <= 1 || stride_of(layout, axis) == columns;
  std::int64_t rows = 1;
  std::int64_t stride = (columns + 7) / 8 * 8;  // what suits every use, while there is one row
  for (int axis = row_axes - 1; axis >= 0; --axis) {
    if (layout.shape[axis] == 1) continue;
    if (rows == 1) stride = stride_of(layout, axis);
    is_matrix &= stride >= 0 && stride_of(layout, axis) == rows * stride;
    rows *= layout.shape[axis];
  }
  if (rows == 0 || columns == 0)
    refuse(name, "has shape ", listed(layout.shape, layout.ndim), ", so it is empty");
  if (!is_matrix) {
    refuse(name, "has strides ", listed(layout.strides, layout.ndim), " for shape ",
           listed(layout.shape, layout.ndim),
           ", but its rows must be dense and follow each other evenly; make it contiguous");
  }
  if (std::max({rows, columns, stride}) > std::numeric_limits<int>::max()) {
    refuse(name, "has shape ", listed(layout.shape, layout.ndim), ", which is too large");
  }
  const std::size_t bytes = size_of(dtype) * ((rows - 1) * stride + columns);
  return {Buffer::borrow(static_cast<std::byte*>(layout.data) + layout.byte_offset, bytes,
                         rank_.device(), tensor.owner),
          dtype, static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(stride)};
}

}  // namespace draftgraph::python
