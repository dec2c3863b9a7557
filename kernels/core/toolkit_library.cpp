#include "core/toolkit_library.hpp"

#include <dlfcn.h>

#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::kernels {

ToolkitLibrary::ToolkitLibrary(std::string name, const std::string& file)
    : name_(std::move(name)), handle_(dlopen(file.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  handle_ = dlopen(concat(DRAFTGRAPH_CUDA_LIBRARIES, "/", file).c_str(), RTLD_NOW);
  if (handle_ != nullptr) return;
  fail(ErrorCode::Unavailable, name_, " cannot be used: ", reason,
       "; install it, or add its folder to LD_LIBRARY_PATH");
}

void* ToolkitLibrary::find(const char* function) const {
  void* const address = dlsym(handle_, function);
  if (address == nullptr)
    fail(ErrorCode::Unavailable, name_, " cannot be used: it lacks ", function);
  return address;
}

}  // namespace draftgraph::kernels
