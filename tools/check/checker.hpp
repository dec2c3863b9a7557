#pragma once

#include "check/graphs.hpp"
#include "check/open_captures.hpp"

namespace draftgraph::check {

// Translates one process's driver calls for the rules. It calls no driver, and holds no lock.
class Checker {
 public:
  Checker(Observation::FindSite find_site, rules::Reporter::Sink sink)
      : find_site_(std::move(find_site)), reporter_(std::move(sink)) {}

  void take(const DriverCall& call);
  bool is_capturing() const { return captures_.any(); }
  // Whether the call found a capture invalid, and no call has been blamed for that yet.
  bool lacks_culprit(const DriverCall& call);
  bool needs_replays() const { return graphs_.has_suspects(); }

 private:
  Observation::FindSite find_site_;
  rules::Reporter reporter_;
  OpenCaptures captures_{reporter_};
  Graphs graphs_{reporter_};
};

}  // namespace draftgraph::check
