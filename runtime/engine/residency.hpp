// Which parts of a worker's memory are on its device.
#pragma once

#include <functional>
#include <vector>

#include "draftgraph/engine.hpp"

namespace draftgraph {

// Collective. This rank's settings. `log` gets a line for every rank.
MemorySettings decide_offload(Rank& rank, const MemorySettings& asked,
                              std::vector<std::string>& log);

enum class Wakefulness : std::uint8_t {
  Working,
  Idle,  // what is offloaded as a whole is parked on the host
  Asleep,
};

class Residency {
 public:
  // `part` is a SwapSpace or a Drafter, which must outlive this.
  template <typename Part>
  void add(Part& part, bool parks) {
    parts_.push_back(
        {[&] { part.sleep(); }, [&] { part.wake(); }, [&] { return part.is_asleep(); }, parks});
  }

  // Collective. If a part cannot wake, those before it go back to sleep.
  void become(Wakefulness wanted) const;

 private:
  struct Sleeper {
    std::function<void()> sleep;
    std::function<void()> wake;
    std::function<bool()> is_asleep;
    bool parks = false;
  };

  std::vector<Sleeper> parts_;
};

}  // namespace draftgraph
