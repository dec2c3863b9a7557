#include "check/subscription.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace draftgraph::check {
namespace {

void require(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* name = "an unknown error";
  cuptiGetResultString(result, &name);
  throw std::runtime_error(std::string("CUPTI gave ") + name);
}

std::string_view name_of(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const char* name = nullptr;
  return cuptiGetCallbackName(domain, id, &name) == CUPTI_SUCCESS && name != nullptr ? name : "";
}

Scope scope_of_action(Action action) {
  constexpr std::array kOnlyInCaptures{
      Action::Other,    Action::Work,          Action::UseStream,      Action::RecordEvent,
      Action::UseEvent, Action::WaitForDevice, Action::AskAboutCapture};
  if (std::ranges::count(kOnlyInCaptures, action) > 0) return Scope::Everything;
  return action == Action::Replay ? Scope::Replays : Scope::Lifetimes;
}

}  // namespace

// The runtime's calls only lend their names to findings.
Scope Subscription::scope_of(std::string_view runtime_call) {
  constexpr std::array kNamedOutsideCaptures{"cudaMalloc",
                                             "cudaFree",
                                             "cudaHost",
                                             "cudaStreamBeginCapture",
                                             "cudaStreamEndCapture",
                                             "cudaStreamWaitEvent",
                                             "cudaGraphInstantiate"};
  const auto begins = [&](const char* start) { return runtime_call.starts_with(start); };
  if (std::ranges::any_of(kNamedOutsideCaptures, begins)) return Scope::Lifetimes;
  return begins("cudaGraphLaunch") ? Scope::Replays : Scope::Everything;
}

Subscription::Subscription(CUpti_CallbackFunc callback) : functions_(CUPTI_DRIVER_TRACE_CBID_SIZE) {
  require(cuptiSubscribe(&subscriber_, callback, nullptr));
  for (CUpti_CallbackId id = 1; id < functions_.size(); ++id) {
    const std::string_view name = name_of(CUPTI_CB_DOMAIN_DRIVER_API, id);
    if (name.empty()) continue;
    functions_[id] = function_named(name);
    callbacks_.push_back({CUPTI_CB_DOMAIN_DRIVER_API, id, scope_of_action(functions_[id].action)});
  }
  for (CUpti_CallbackId id = 1; id < CUPTI_RUNTIME_TRACE_CBID_SIZE; ++id) {
    const std::string_view name = name_of(CUPTI_CB_DOMAIN_RUNTIME_API, id);
    if (!name.empty()) callbacks_.push_back({CUPTI_CB_DOMAIN_RUNTIME_API, id, scope_of(name)});
  }
}

// One by one: turning a whole domain off would lose other threads' calls for a moment.
void Subscription::watch(Scope scope) {
  const Scope before = std::exchange(scope_, scope);
  for (const auto& [domain, id, least] : callbacks_) {
    const bool on = least <= scope;
    if (on == (least <= before)) continue;
    const CUptiResult result = cuptiEnableCallback(on ? 1 : 0, subscriber_, domain, id);
    // CUPTI may have shut down by the time that static destructors free their memory.
    if (least == Scope::Lifetimes) require(result);
  }
}

const Function& Subscription::function(CUpti_CallbackId driver_call) const {
  return functions_[driver_call < functions_.size() ? driver_call : 0];
}

}  // namespace draftgraph::check
