#include "check/objects.hpp"

#include "draftgraph/internal/fail.hpp"
#include "rules/wording.hpp"

namespace draftgraph::check {

bool Stream::is_legacy() const { return number == rules::wording::kLegacyStream; }
std::string Stream::name() const { return rules::wording::stream(number, device); }
std::string Event::name() const { return concat("event ", number); }

Objects::StreamKey Objects::key_of(const DriverCall& call) {
  if (call.stream == kLegacyStream) return {call.stream, call.device, 0};
  if (call.stream == kPerThreadStream) return {call.stream, call.device, call.thread};
  return {call.stream, 0, 0};
}

Stream& Objects::stream_of(const DriverCall& call) {
  const auto [entry, is_new] = streams_.try_emplace(key_of(call));
  if (is_new) {
    entry->second = {call.stream == kLegacyStream ? rules::wording::kLegacyStream : ++stream_count_,
                     call.device};
  }
  return entry->second;
}

Event& Objects::event_of(const DriverCall& call) {
  const auto [entry, is_new] = events_.try_emplace(call.event);
  if (is_new) entry->second = {++event_count_, call.device};
  return entry->second;
}

void Objects::stream_created(const DriverCall& call) {
  streams_[key_of(call)] = {++stream_count_, call.device};
}

void Objects::event_created(const DriverCall& call) {
  events_[call.event] = {++event_count_, call.device};
}

}  // namespace draftgraph::check
