// What the calling thread is capturing. Intent belongs to a thread, as CUDA's capture mode does.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "draftgraph/capture_context.hpp"
#include "graphs/graph_contents.hpp"
#include "process_wide.hpp"
#include "ranks/turns.hpp"
#include "rules/boundary.hpp"
#include "rules/rules.hpp"

namespace draftgraph {

// What the rules remember of an Event.
struct EventState : rules::EventRecord {};

struct OpenCapture {
  GraphContents contents;
  rules::Boundary boundary;
};

struct ThreadState {
  rules::ThreadRules rules;
  std::map<int, OpenCapture> captures;  // by rank
  std::exception_ptr refusal;           // the first call that the capture lost
  std::vector<std::function<void()>> deferred_releases;
  Turns* turns = nullptr;  // set while the driver decides when this thread runs
};

DRAFTGRAPH_PROCESS_WIDE ThreadState& this_thread_state() noexcept;

// Remembers a failure, so that a step that swallows it cannot yield a graph with work missing.
template <typename Action>
void failing_the_capture(const Action& action) {
  try {
    action();
  } catch (...) {
    ThreadState& state = this_thread_state();
    if (state.rules.has_intent() && !state.refusal) state.refusal = std::current_exception();
    throw;
  }
}

// Throws the finding, if there is one, and so fails this thread's capture.
void enforce(const rules::Verdict& verdict);

}  // namespace draftgraph
