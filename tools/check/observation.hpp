#pragma once

#include <functional>

#include "check/driver_call.hpp"
#include "rules/observed.hpp"

namespace draftgraph::check {

// A call, and where it was made. Finding that out walks the stack, which most calls are spared.
class Observation {
 public:
  using FindSite = std::function<const rules::CallSite*(const DriverCall&)>;

  Observation(const DriverCall& call, const FindSite& find_site)
      : call_(call), find_site_(find_site) {}

  const DriverCall& call() const { return call_; }
  const rules::CallSite* site() { return site_ != nullptr ? site_ : site_ = find_site_(call_); }
  rules::CallRecord record() { return {site(), call_.thread, call_.relaxed}; }

 private:
  const DriverCall& call_;
  const FindSite& find_site_;
  const rules::CallSite* site_ = nullptr;
};

}  // namespace draftgraph::check
