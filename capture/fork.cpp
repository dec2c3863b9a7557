#include "draftgraph/internal/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

pid_t this_process() noexcept {
  static pid_t process = [] {
    pthread_atfork(nullptr, nullptr, [] { process = getpid(); });
    return getpid();
  }();
  return process;
}

bool is_inherited(const Driver& driver) noexcept { return driver.process_ != this_process(); }

void refuse_if_inherited(const Driver& driver) {
  if (!is_inherited(driver)) return;
  fail(ErrorCode::Misuse,
       "this process is a fork of the one that made these ranks, so it cannot use them; start it "
       "with spawn or exec, and make ranks of its own");
}

}  // namespace draftgraph
