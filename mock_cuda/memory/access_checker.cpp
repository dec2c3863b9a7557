#include "memory/access_checker.hpp"

#include "draftgraph/internal/fail.hpp"
#include "rules/replayed.hpp"

namespace draftgraph::mock {
namespace {

constexpr std::string_view kFreedUnderIt = "which is freed with nothing to order the free after it";

std::string_view verb(UseMode mode) {
  if (mode == UseMode::Write) return "writes";
  if (mode == UseMode::Allocate) return "allocates";
  if (mode == UseMode::EarlyRead) return "reads, before its dependency wait,";
  return mode == UseMode::Pointer ? "uses" : "reads";
}

std::string describe(const Accessor& accessor, UseMode mode) {
  return concat("'", accessor.label->op, "' on ", accessor.stream.text(), " ", verb(mode));
}

}  // namespace

void AccessChecker::check_issue(const Work& work, const CallSite* replayed_at) {
  for (const Use& use : work.uses) {
    const Allocation& allocation = *use.allocation;
    if (use.mode == UseMode::Free) continue;
    if (!allocation.held) {
      report_stale(*work.label, replayed_at, allocation, "");
    } else if (work.kind == WorkKind::Kernel && !memory_.can_reach(work.device, allocation)) {
      reporter_.report(
          Finding{"peer-mapping",
                  concat("'", work.label->op, "' on device ", work.device, " uses ",
                         allocation.text(), ", which is not mapped there; ",
                         allocation.is_pooled() ? "give the device access to the pool"
                                                : "enable peer access",
                         " from device ", work.device, " to device ", allocation.device, " first"),
                  {{"issued by", work.label->site},
                   {"replayed by", replayed_at},
                   {"allocated by", allocation.made_at}}});
    }
  }
}

bool AccessChecker::check_use(const Accessor& accessor, const Use& use, const VectorClock& clock) {
  Allocation& allocation = *use.allocation;
  const bool changes_lifetime = use.mode == UseMode::Allocate || use.mode == UseMode::Free;
  if (!allocation.is_present() && !changes_lifetime) {
    const bool too_early = allocation.held;
    report_stale(*accessor.label, accessor.replayed_at, allocation,
                 too_early ? "before the stream that allocates it has done so" : "");
    return false;
  }
  if (use.mode == UseMode::Reach) return true;
  if (const std::optional<Conflict> conflict = allocation.history.find(use, clock)) {
    const Accessor& earlier = conflict->earlier;
    if (use.mode == UseMode::Free) {
      report_stale(*earlier.label, earlier.replayed_at, allocation, kFreedUnderIt);
    } else if (conflict->mode == UseMode::Free) {
      report_stale(*accessor.label, accessor.replayed_at, allocation, kFreedUnderIt);
    } else if (conflict->mode == UseMode::Allocate) {
      report_stale(*accessor.label, accessor.replayed_at, allocation,
                   "before the stream that allocates it has done so");
    } else {
      report_race(accessor, use, *conflict);
    }
  }
  return true;
}

void AccessChecker::check_free(const AllocationPtr& allocation, const VectorClock& host) {
  check_use({}, {allocation, allocation->base, allocation->end(), UseMode::Free}, host);
}

void AccessChecker::report_stale(const Label& label, const CallSite* replayed_at,
                                 const Allocation& allocation, std::string_view problem) {
  const bool registered = allocation.kind == AllocationKind::Registered;
  reporter_.report(rules::stale_pointer(
      label.op, label.site, replayed_at,
      {allocation.text(), registered, allocation.made_at, allocation.freed_at}, problem));
}

void AccessChecker::report_race(const Accessor& accessor, const Use& use,
                                const Conflict& conflict) {
  const Allocation& allocation = *use.allocation;
  const std::string bytes = allocation.kind == AllocationKind::Foreign
                                ? concat(conflict.end - conflict.begin, " bytes")
                                : concat("bytes ", conflict.begin - allocation.base, " to ",
                                         conflict.end - allocation.base - 1);
  reporter_.report(
      Finding{"stream-race",
              concat(describe(accessor, use.mode), " ", bytes, " of ", allocation.text(),
                     ", which ", describe(conflict.earlier, conflict.mode),
                     ", and nothing orders the two; make one wait for the other"),
              {{"one issued by", accessor.label->site},
               {"and replayed by", accessor.replayed_at},
               {"the other issued by", conflict.earlier.label->site},
               {"and replayed by", conflict.earlier.replayed_at}}});
}

}  // namespace draftgraph::mock
