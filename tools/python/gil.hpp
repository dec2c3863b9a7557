// No wait holds Python's lock, since the peer that it waits for may be another Python thread.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <utility>

namespace draftgraph::python {

using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

// For objects whose destructor may free device memory, which waits for the device.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_shared_without_gil(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            std::optional<nanobind::gil_scoped_release> released;
            if (PyGILState_Check() != 0) released.emplace();
            delete object;
          }};
}

}  // namespace draftgraph::python
