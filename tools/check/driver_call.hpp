// One call of the CUDA driver, in the terms that the rules need.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace draftgraph::check {

using Handle = std::uint64_t;
using Address = std::uint64_t;

// The values of CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
constexpr Handle kNoStream = 0;
constexpr Handle kLegacyStream = 1;
constexpr Handle kPerThreadStream = 2;

enum class Action : std::uint8_t {
  Other,
  CreateStream,
  DestroyStream,
  UseStream,  // waits for it, or asks about it
  CreateEvent,
  RecordEvent,
  WaitForEvent,
  UseEvent,
  WaitForDevice,
  ResetDevice,
  BeginCapture,
  EndCapture,
  AskAboutCapture,
  Work,
  Allocate,
  Release,
  Instantiate,
  Update,
  EditNode,
  Replay,  // taken before the launch, which stale memory can crash; it is Work afterwards
  DestroyGraph,
  DestroyInstance,
};

enum class Memory : std::uint8_t { Device, Pinned, Registered, Mapped };

// What the driver says of the call's stream, after the call.
enum class StreamState : std::uint8_t { Eager, Capturing, Invalidated };

constexpr std::string_view kAllocateOp = "allocate";

struct Node {
  Handle handle = 0;  // a child graph's nodes all have the handle of the node that holds them
  std::string op;
  std::vector<Address> addresses;  // the arguments that have the size of one
  std::vector<Address> members;    // the words of its structs that might be one

  bool operator==(const Node&) const = default;
};

struct DriverCall {
  std::string name;  // of the runtime call that made it, if there is one
  Action action = Action::Other;
  int result = 0;
  int thread = 0;
  bool relaxed = false;  // the thread's capture mode
  int device = 0;        // the current one
  Handle stream = kNoStream;
  StreamState stream_state = StreamState::Eager;
  int capture_mode = 0;
  Handle event = 0;
  bool external = false;  // the record or wait becomes a node, and orders nothing in a capture
  std::string op;         // empty unless the call puts work on its stream
  Memory memory = Memory::Device;
  Address address = 0;
  std::uint64_t bytes = 0;
  Handle graph = 0;
  Handle instance = 0;
  Handle node = 0;
  std::vector<Node> nodes;  // that it captured, or of the graph that it instantiated
};

}  // namespace draftgraph::check
