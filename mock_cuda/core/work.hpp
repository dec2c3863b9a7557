// Device work: what it is (Work), and one time that it was issued (Job).
#pragma once

#include <any>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/call.hpp"
#include "core/vector_clock.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/launch.hpp"

namespace draftgraph::mock {

struct Allocation;
struct Event;
struct Graph;
struct Job;

// The values are cudaGraphNodeType's.
enum class WorkKind : std::uint8_t {
  Kernel,
  Copy,
  Fill,
  HostFunction,
  ChildGraph,
  Empty,
  EventWait,
  EventRecord,
  Allocate = 10,
  Free = 11,
};

enum class UseMode : std::uint8_t {
  Read,
  EarlyRead,
  Write,
  Pointer,  // a kernel argument: some unknown part of the range, which runs to the allocation's end
  Reach,    // must be alive and mapped, and is otherwise not looked at
  Allocate,
  Free,
};

// The allocation is the one that the address was in when the work was made, whatever is there now.
struct Use {
  std::shared_ptr<Allocation> allocation;
  const std::byte* begin = nullptr;
  const std::byte* end = nullptr;
  UseMode mode = UseMode::Read;
};

// Unlike a twin it may block, so it gets a thread of its own.
struct HostFunction {
  std::function<void()> run;
};

using Step = std::variant<Compute, Signal, Wait, HostFunction>;

// Lives as long as the model, so that findings can name work that is long gone.
struct Label {
  std::string op;
  const CallSite* site = nullptr;

  auto operator<=>(const Label&) const = default;
};

// Shared between a graph and its replays.
struct Work {
  WorkKind kind = WorkKind::Empty;
  const Label* label = nullptr;
  int device = 0;
  std::vector<Use> uses;
  std::vector<Step> steps;
  // Whatever must be decided anew each time the work is issued.
  std::function<void(Call&, Job&)> on_issue;
  std::shared_ptr<Event> event;        // of an EventWait or EventRecord
  std::shared_ptr<const Graph> child;  // of a ChildGraph
  std::any parameters;                 // the adapter's own description, for it to read back
};

using WorkPtr = std::shared_ptr<const Work>;

inline WorkPtr share(Work work) { return std::make_shared<const Work>(std::move(work)); }

// How findings refer to a stream.
struct StreamName {
  static constexpr int kLegacy = wording::kLegacyStream;

  int number = kLegacy;  // in order of creation
  int device = 0;
  int branch = 0;  // of a graph that was launched on it

  std::string text() const {
    return concat(branch == 0 ? "" : concat("graph branch ", branch, " of "),
                  wording::stream(number, device));
  }
};

// The end of a job.
struct Mark {
  bool reached = false;
  bool seen_by_host = false;
  bool polled = false;
  VectorClock clock;
  std::chrono::steady_clock::time_point time;
  std::optional<StreamName> recorded_on;  // if it is an event's
};

using MarkPtr = std::shared_ptr<Mark>;

// Holds a job until other streams get to theirs, as a collective does.
class Gate {
 public:
  virtual ~Gate() = default;
  virtual void arrive(const VectorClock& clock) = 0;
  virtual bool is_open() const = 0;
  virtual void leave(VectorClock& clock) const = 0;
  virtual std::string awaited() const = 0;
  // How long it stays shut before time_out(), which may or may not open it.
  virtual std::optional<std::chrono::nanoseconds> patience() const = 0;
  virtual void time_out() = 0;
};

struct Job {
  WorkPtr work;  // null for a mere marker
  std::vector<MarkPtr> after;
  MarkPtr done = std::make_shared<Mark>();
  std::shared_ptr<Gate> gate;
  const CallSite* replayed_at = nullptr;
  std::shared_ptr<void> retained;                // until it is done
  std::shared_ptr<const VectorClock> host_knew;  // when it was issued
};

}  // namespace draftgraph::mock
