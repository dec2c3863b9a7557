#include "check/call_sites.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace draftgraph::check {

// This is what faulthandler prints with. Unlike the public calls it needs no GIL, and taking that
// here could deadlock: the caller may hold its allocator's lock.
CallSites::CallSites()
    : python_thread_(reinterpret_cast<decltype(python_thread_)>(
          dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"))),
      print_python_stack_(reinterpret_cast<decltype(print_python_stack_)>(
          dlsym(RTLD_DEFAULT, "_Py_DumpTraceback"))) {
  here("");  // the first walk loads the unwinder
}

const rules::CallSite* CallSites::here(const std::string& call) {
  rules::CallSite site{*calls_.insert(call).first, {}, python_stack()};
  backtrace(site.frames.data(), static_cast<int>(site.frames.size()));
  return &*sites_.insert(std::move(site)).first;
}

std::string CallSites::python_stack() const {
  if (python_thread_ == nullptr || print_python_stack_ == nullptr) return {};
  void* thread = python_thread_();
  const int file = thread == nullptr ? -1 : memfd_create("stack", MFD_CLOEXEC);
  if (file < 0) return {};
  print_python_stack_(file, thread);
  std::string stack(std::max<off_t>(lseek(file, 0, SEEK_CUR), 0), '\0');
  stack.resize(std::max<ssize_t>(pread(file, stack.data(), stack.size(), 0), 0));
  close(file);
  return stack;
}

}  // namespace draftgraph::check
