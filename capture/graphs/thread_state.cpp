#include "graphs/thread_state.hpp"

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"

namespace draftgraph {
namespace {

// Even the destructors of what it holds never run.
void keep_for_ever(std::function<void()> release) {
  thread_local auto& kept = *new std::vector<std::function<void()>>;
  kept.push_back(std::move(release));
}

}  // namespace

ThreadState& this_thread_state() noexcept {
  thread_local ThreadState state;
  return state;
}

void enforce(const rules::Verdict& verdict) {
  if (!verdict) return;
  const rules::Finding& finding = *verdict;
  failing_the_capture([&] { fail(ErrorCode::Misuse, finding.message, " [", finding.rule, "]"); });
}

void refuse_during_capture(std::string_view call) {
  const ThreadState& state = this_thread_state();
  enforce(state.rules.unsafe_call(
      call, state.captures.empty() ? nullptr : &state.captures.begin()->second.boundary.origin()));
}

void release_outside_capture(const Driver& owner, std::function<void()> release) noexcept {
  if (is_inherited(owner)) return keep_for_ever(std::move(release));
  ThreadState& state = this_thread_state();
  if (state.rules.has_intent()) {
    state.deferred_releases.push_back(std::move(release));
  } else {
    release();
  }
}

}  // namespace draftgraph
