// The Toolkit's shared libraries are loaded on first use. Linking one would keep a program from
// starting where it is missing, and bring it in ahead of the newer copy that a PyTorch needs.
#pragma once

#include <string>

namespace draftgraph::kernels {

// Never unloaded, since graphs hold its kernels.
class ToolkitLibrary {
 public:
  // Looks on the library path, and then in the Toolkit that built this. Both calls throw
  // Unavailable.
  ToolkitLibrary(std::string name, const std::string& file);
  void* find(const char* function) const;

 private:
  std::string name_;
  void* handle_;
};

}  // namespace draftgraph::kernels

// `function` in the ToolkitLibrary that `library()` returns, looked up once.
#define DRAFTGRAPH_IN_LIBRARY(library, function)                                                  \
  [] {                                                                                            \
    static auto* const kFound = reinterpret_cast<decltype(function)*>(library().find(#function)); \
    return kFound;                                                                                \
  }()
