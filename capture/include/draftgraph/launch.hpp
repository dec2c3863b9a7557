#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "draftgraph/buffer.hpp"
#include "draftgraph/driver.hpp"

namespace draftgraph {

struct Collective;

enum class AccessMode : std::uint8_t {
  Read,
  EarlyRead,  // made before the programmatic-dependency wait, so the previous launch may be running
  Write,      // may also read
  Exchange,   // ordered by signals and waits rather than by the stream; may be a peer's memory
};

struct Access {
  Buffer buffer;
  AccessMode mode = AccessMode::Read;
};

// The steps of a launch's meaning on the CPU model. Like kernel arguments, they own no memory.

struct Touch {
  const void* address = nullptr;
  std::size_t bytes = 0;
  AccessMode mode = AccessMode::Read;  // Read or Write
};

// A plain twin. It never blocks or calls the driver.
struct Compute {
  std::function<void()> run;
  // The bytes of Exchange buffers that `run` is about to use, so that races on them are found too.
  std::function<std::vector<Touch>()> touches;
};

// Adds one to a counter, usually in a peer's memory.
struct Signal {
  std::uint32_t* counter = nullptr;
  // A status that, once set, keeps the signal from being sent.
  const std::uint32_t* unless = nullptr;
};

// Holds the stream until `*counter` reaches `*until`. At the deadline, or at once if `*status` is
// already set, it gives up and leaves `failure` in a clear `*status`.
struct Wait {
  const std::uint32_t* counter = nullptr;
  const std::uint32_t* until = nullptr;
  std::chrono::nanoseconds deadline{};
  std::uint32_t* status = nullptr;
  std::uint32_t failure = 1;
};

using CpuStep = std::variant<Compute, Signal, Wait>;

// What a launch does on CUDA. Both are called with the stream's device current.
struct GpuCode {
  std::function<void(StreamView)> enqueue;
  // Loads what `enqueue` needs, and must not wait for a peer. Without it, priming runs `enqueue`
  // once and puts back what that wrote.
  std::function<void(StreamView)> prime;
};

// One unit of device work, as a value.
struct Launch {
  std::string name;
  // Names the code that must be primed on every rank first. Empty if there is none.
  std::string variant;
  std::vector<Access> accesses;
  GpuCode gpu;
  // With no steps the model still checks discipline, and the outputs are undefined.
  std::vector<CpuStep> cpu;
  // The bytes of each message for which it waits for its peers. All ranks must make the same
  // exchanges in the same order, which is checked before a step runs.
  std::vector<std::size_t> exchanges;
  // What it adds to a graph on the device. The default covers one kernel with few arguments.
  std::size_t graph_bytes = 5120;
  std::shared_ptr<const Collective> collective;  // Communicator's launches have this for code
  bool is_copy = false;  // and not a kernel, so no early read can overtake it

  // Declares an access and returns its address, which is null for an empty buffer.
  template <typename T = void>
  T* declare(const Buffer& buffer, AccessMode mode) {
    // An empty place in a table of peers is a fault, so the rules have to see it.
    if (!buffer.empty() || mode == AccessMode::Exchange) accesses.push_back({buffer, mode});
    return buffer.empty() ? nullptr : buffer.data<T>();
  }
  template <typename T = void>
  const T* reads(const Buffer& buffer) {
    return declare<T>(buffer, AccessMode::Read);
  }
  template <typename T = void>
  T* writes(const Buffer& buffer) {
    return declare<T>(buffer, AccessMode::Write);
  }
};

}  // namespace draftgraph
