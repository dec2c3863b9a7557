// How a process with one rank finds the rest of its group.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/group_settings.hpp"

namespace draftgraph {

// Returns every rank's bytes, by index. Each is under 1 KiB, and their lengths may differ.
using HostAllGather = std::function<std::vector<std::string>(const std::string& mine)>;

struct Membership {
  int rank = 0;
  int world_size = 1;
  int device = 0;
  // Used only while the RankGroup is made. From then on the ranks have connections of their own.
  HostAllGather all_gather;
  // Where other machines reach this one, and the only address that it listens at. Default:
  // DRAFTGRAPH_ADDRESS, or else the host's name.
  std::string address;
};

// Reads the environment that torchrun, mpirun or srun sets, and is empty without one. `device` is
// the rank's place on its machine.
DRAFTGRAPH_API std::optional<Membership> membership_from_launcher(const Deadlines& deadlines = {});

// An ncclUniqueId's bytes. One rank makes it, and the caller carries it to the others.
DRAFTGRAPH_API std::string make_nccl_id();
// Collective. Meets through a communicator that it makes from the id.
DRAFTGRAPH_API Membership membership_from_nccl_id(const std::string& id, int rank, int world_size,
                                                  int device, const Deadlines& deadlines = {});
// Meets through a server's communicator, which gives the rank, the world size and the device.
DRAFTGRAPH_API Membership membership_from_nccl(const LentNccl& lent,
                                               const Deadlines& deadlines = {});

}  // namespace draftgraph
