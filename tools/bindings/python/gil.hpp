// No wait holds Python's lock, since the peer that it waits for may be another Python thread.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace draftgraph::python {

// While it exits, Python ends a daemon thread that wants its lock by unwinding that thread's stack,
// which aborts the process at the first destructor or catch-all of C++. So the thread is parked
// until the process has gone, as Python itself does from 3.14 on.
template <typename Call>
auto parked_at_exit(const Call& takes_the_lock) {
  try {
    return takes_the_lock();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class GilRelease {
 public:
  GilRelease() noexcept : thread_(PyEval_SaveThread()) {}
  ~GilRelease() {
    parked_at_exit([&] { PyEval_RestoreThread(thread_); });
  }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

 private:
  PyThreadState* thread_;
};

using WithoutGil = nanobind::call_guard<GilRelease>;

class GilAcquire {
 public:
  GilAcquire() : before_(parked_at_exit(PyGILState_Ensure)) {}
  ~GilAcquire() { PyGILState_Release(before_); }
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;

 private:
  PyGILState_STATE before_;
};

// Calls Python from a thread that does not hold its lock. A std::function from nanobind would abort
// a daemon thread that is inside it at the exit.
template <typename Result = void, typename... Arguments>
Result call_back(nanobind::handle function, const Arguments&... arguments) {
  const GilAcquire held;
  const nanobind::tuple packed = nanobind::make_tuple(arguments...);
  const nanobind::object result = nanobind::steal(
      parked_at_exit([&] { return PyObject_CallObject(function.ptr(), packed.ptr()); }));
  if (!result.is_valid()) throw nanobind::python_error();
  if constexpr (!std::is_void_v<Result>) return nanobind::cast<Result>(result);
}

// For objects whose destructor may free device memory, which waits for the device. A forked child
// leaves its parent's alone.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_shared_without_gil(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [maker = getpid()](T* object) {
            if (getpid() != maker) return;
            std::optional<GilRelease> released;
            if (PyGILState_Check() != 0) released.emplace();
            delete object;
          }};
}

}  // namespace draftgraph::python
