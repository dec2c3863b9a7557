#pragma once

#include "support/words.hpp"

namespace draftgraph::test {

// Runs a test's body in two new processes of this program, started as torchrun would start them. On
// one card, each poses as a machine of its own to NCCL, which would refuse them otherwise.
class TwoProcesses : public BackendTest {
 protected:
  enum class Ending : std::uint8_t { BothPass, SecondIsKilled };

  // A process that stops itself is continued this much later.
  static constexpr std::chrono::seconds kStop{6};

  // Call it once in a test. The body's failures are the test's.
  void in_both(const std::function<void(const Membership&)>& body,
               Ending ending = Ending::BothPass);

  std::shared_ptr<RankGroup> join(const Membership& membership, const TransportOptions& transport,
                                  const Deadlines& deadlines = {}) const {
    return std::make_shared<RankGroup>(driver_, membership, deadlines, transport);
  }
};

}  // namespace draftgraph::test
