#include "rules/wording.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::rules::wording {

std::string stream(int number, int device) {
  return concat(number == kLegacyStream ? "the legacy stream" : concat("stream ", number),
                " on device ", device);
}

std::string allocation(int number, std::size_t bytes, std::optional<int> device) {
  return concat("allocation ", number, " (", bytes, " bytes ",
                device ? concat("on device ", *device) : "on the host", ")");
}

std::string fork(std::string_view stream, std::string_view event) {
  return concat(stream, ", forked by ", event, ",");
}

std::string launch_from(std::string_view op, int current_device) {
  return concat("'", op, "', launched with device ", current_device, " current,");
}

std::string event_of(std::string_view event, int device) {
  return concat(event, " of device ", device);
}

std::string began_again(std::string_view stream) {
  return concat("found ", stream, " in a capture already");
}

std::string ended_nothing(std::string_view stream) {
  return concat("found ", stream, " in no capture");
}

std::string ended_fork(std::string_view stream) {
  return concat("was given ", stream, ", which is only a fork");
}

std::string left_unjoined(std::string_view fork, std::string_view last_op) {
  return concat("found that ", fork, " was never joined after '", last_op, "'");
}

std::string called_for_stream(std::string_view stream) { return concat("was called for ", stream); }

std::string called_for_event(std::string_view event) {
  return concat("was called for the captured ", event);
}

std::string used(std::string_view legacy_stream) { return concat("used ", legacy_stream); }

std::string used_left_over(std::string_view waiter, std::string_view event) {
  return concat(waiter.empty() ? "was given " : concat("made ", waiter, " wait for "), event,
                ", which was last recorded in a capture that is over");
}

std::string crossed(std::string_view waiter, std::string_view event, Recorded recorded) {
  const char* where = "on a capturing stream";
  if (recorded == Recorded::Eagerly) where = "outside any capture";
  if (recorded == Recorded::InAnotherCapture) where = "in another capture";
  return concat("made ", waiter, " wait for ", event, ", recorded ", where);
}

}  // namespace draftgraph::rules::wording
