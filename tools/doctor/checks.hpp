// What `draftgraph doctor` runs, and the two-GPU suite with it. Each check returns a line on what
// it saw, or throws.
#pragma once

#include "draftgraph/engine.hpp"

namespace draftgraph::doctor {

struct Subject {
  std::shared_ptr<Driver> driver;
  std::vector<int> devices;  // one for each rank
};

// The transport that an engine on these devices would choose.
std::string find_transport(const Subject& subject);

// Work that would miss its graph is refused, and the ranks can then capture and replay.
std::string check_discipline(const Subject& subject);
// The same for a capture on the first rank's device with work for the second's.
std::string check_wrong_device(const Subject& subject);

// Every replay adds up new values across the ranks, and every sum is compared on the device.
std::string check_sums(const Subject& subject, Transport transport, int replays);

// A prompt of the bundled target, and how many tokens follow it by a clear margin in the reference.
struct ClearPrompt {
  std::vector<std::int32_t> prompt;
  int tokens = 0;
};
ClearPrompt clear_prompt();
// All the ranks together give the same tokens as the first alone.
std::string check_tokens(const Subject& subject, const Checkpoint& target,
                         const Checkpoint& drafter, Transport transport);

// Contexts of up to 1,000 tokens, in batches that take each kind of product, give on the first
// device what they give in fp32 on `reference`, which is the CPU model. It does so for both models.
std::string check_long_contexts(const Subject& subject, const Subject& reference,
                                const Checkpoint& target, const Checkpoint& drafter);

}  // namespace draftgraph::doctor
