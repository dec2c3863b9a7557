// The phrases of findings, so that a fault reads the same on the CPU model and on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace draftgraph::rules::wording {

// Streams are numbered from 1 in order of appearance.
constexpr int kLegacyStream = 0;
std::string stream(int number, int device);
// Without a device, it is on the host.
std::string allocation(int number, std::size_t bytes, std::optional<int> device);
std::string fork(std::string_view stream, std::string_view event);
std::string launch_from(std::string_view op, int current_device);
std::string event_of(std::string_view event, int device);
constexpr std::string_view kGraphLaunch = "a graph launch";

// What a refused call tried. Each follows the call's name.
constexpr std::string_view kCalled = "was called";
constexpr std::string_view kCapturedLegacy =
    "cannot capture the legacy stream; capture a stream that the program created";
constexpr std::string_view kDroppedCapture = "silently dropped all the work recorded so far";
std::string began_again(std::string_view stream);
std::string ended_nothing(std::string_view stream);
std::string ended_fork(std::string_view stream);
std::string left_unjoined(std::string_view fork, std::string_view last_op);
std::string called_for_stream(std::string_view stream);
std::string called_for_event(std::string_view event);
std::string used(std::string_view legacy_stream);
// `waiter` is empty for a call that only looks at the event.
std::string used_left_over(std::string_view waiter, std::string_view event);

enum class Recorded : std::uint8_t { Eagerly, InAnotherCapture, InACapture };
std::string crossed(std::string_view waiter, std::string_view event, Recorded recorded);

}  // namespace draftgraph::rules::wording
