// Lends the library's memory to other libraries through DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "draftgraph/tensor.hpp"

namespace draftgraph::python {

// For Python to hold. Letting go of it may free memory, which waits without Python's lock.
std::shared_ptr<Tensor> lend(const Tensor& tensor);
Tensor as_bytes(const Buffer& buffer);

// Matrix and Tensor, each with export() and check_readable().
void bind_exports(nanobind::module_& module);

}  // namespace draftgraph::python
