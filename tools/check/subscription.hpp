// Which calls CUPTI reports. Each costs time, so most are wanted only now and then.
#pragma once

#include <cupti.h>

#include <vector>

#include "check/arguments.hpp"

namespace draftgraph::check {

// Each includes those before it.
enum class Scope : std::uint8_t { Nothing, Lifetimes, Replays, Everything };

class Subscription {
 public:
  // Both throw if CUPTI refuses. Calls to `watch` must not overlap.
  explicit Subscription(CUpti_CallbackFunc callback);
  void watch(Scope scope);

  const Function& function(CUpti_CallbackId driver_call) const;
  static Scope scope_of(std::string_view runtime_call);

 private:
  struct Callback {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    Scope scope;  // the least that has it
  };

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::vector<Function> functions_;  // by id
  std::vector<Callback> callbacks_;
  Scope scope_ = Scope::Nothing;
};

}  // namespace draftgraph::check
