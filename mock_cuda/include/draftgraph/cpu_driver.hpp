#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "draftgraph/driver.hpp"

namespace draftgraph {

struct CpuModelOptions {
  static constexpr int kMaxDevices = 64;

  int devices = 1;
  // Chooses among the legal interleavings. A single thread, or a RankGroup, runs the same way
  // every time for one seed.
  std::uint64_t seed = 0;
  bool integrated = false;
  std::size_t memory = std::size_t{80} << 30;  // of each device
  // How long a thread outside any RankGroup waits with nothing running before that is a deadlock.
  std::chrono::milliseconds patience{2000};
};

// A fault that the model saw. It does not change what any call returns.
struct ModelFinding {
  std::string rule;
  std::string message;

  friend std::ostream& operator<<(std::ostream& out, const ModelFinding& finding) {
    return out << finding.message << " [" << finding.rule << "]";
  }
};

// What has been made and not yet released.
struct ModelObjects {
  std::size_t allocations = 0;
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t graphs = 0;
  std::size_t communicators = 0;
};

// A CPU model of several GPUs. Launches run their CPU steps, and not before somebody waits, so a
// missing synchronize shows.
class CpuDriver : public Driver {
 public:
  static constexpr std::chrono::nanoseconds kForever = std::chrono::nanoseconds::max();

  // Those since the last time, oldest first. Races are found when the work runs, so wait for it.
  virtual std::vector<ModelFinding> take_findings() = 0;
  virtual ModelObjects live_objects() = 0;

  // The `nth` call from now of the Driver method with this name throws, having done nothing. An
  // empty name counts calls of every method that can throw.
  virtual void fail_call(std::string_view method, int nth = 1) = 0;
  // Once it has finished `after` more launches, copies and fills, the device runs nothing for a
  // while. In a RankGroup that takes no real time.
  virtual void stall(int device, std::chrono::nanoseconds duration = kForever, int after = 0) = 0;
  // Likewise, but it drops its work, and calls for it fail from then on.
  virtual void kill(int device, int after = 0) = 0;
};

std::shared_ptr<CpuDriver> make_cpu_driver(const CpuModelOptions& options);
std::shared_ptr<CpuDriver> make_cpu_driver(int device_count);

}  // namespace draftgraph
