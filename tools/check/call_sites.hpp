#pragma once

#include <set>

#include "rules/finding.hpp"

namespace draftgraph::check {

// Keeps one copy of each call site, so that sites can be held and compared as pointers.
class CallSites {
 public:
  // Does all that needs the loader's lock, which `here` is called too late to take safely.
  CallSites();
  const rules::CallSite* here(const std::string& call);

 private:
  std::string python_stack() const;

  // Null unless the program is a Python that exports them.
  void* (*python_thread_)();
  void (*print_python_stack_)(int descriptor, void* thread);
  std::set<std::string> calls_;
  std::set<rules::CallSite> sites_;
};

}  // namespace draftgraph::check
