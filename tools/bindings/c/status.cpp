#include "bindings/c/status.hpp"

#include <string>

#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"

namespace draftgraph::c {
namespace {

static_assert(DG_QUEUE_FULL == static_cast<int>(ErrorCode::QueueFull));

struct LastFailure {
  Error error{ErrorCode::Misuse, ""};
  std::uint64_t count = 0;
};

thread_local LastFailure last_failure;

dg_status status_for(const Error& error) { return static_cast<dg_status>(error.code()); }

dg_status remember(const Error& error) {
  last_failure.error = error;
  ++last_failure.count;
  return status_for(error);
}

}  // namespace

dg_status status_of(const std::function<void()>& call) noexcept {
  try {
    failing_the_capture(call);  // a status is easily ignored
    return DG_OK;
  } catch (const Error& error) {
    return remember(error);
  } catch (const std::bad_alloc&) {
    return remember({ErrorCode::OutOfMemory, "the host is out of memory"});
  } catch (const std::exception& error) {
    return remember({ErrorCode::Misuse, error.what()});
  } catch (...) {
    return remember({ErrorCode::Misuse, "a callback threw an exception"});
  }
}

void expect_ok(const std::function<dg_status()>& callback) {
  const std::uint64_t before = last_failure.count;
  const dg_status status = callback();
  if (status == DG_OK) return;
  if (last_failure.count != before && status == status_for(last_failure.error)) {
    throw Error(last_failure.error);
  }
  const bool is_known = status > DG_OK && status <= DG_QUEUE_FULL;
  fail(is_known ? static_cast<ErrorCode>(status) : ErrorCode::Misuse, "a callback returned status ",
       status);
}

}  // namespace draftgraph::c

const char* dg_last_error() { return draftgraph::c::last_failure.error.what(); }
int32_t dg_last_culprit() { return draftgraph::c::last_failure.error.culprit().value_or(-1); }
