// How one rank's process connects to another's, and shows that it belongs to the group.
#pragma once

#include <vector>

#include "ranks/socket.hpp"

namespace draftgraph {

// Connects to `rank` of a group, and introduces the caller as `own_rank`. Throws if it cannot.
Socket call_rank(int rank, const Endpoint& at, const std::string& token, int own_rank,
                 Socket::Limit limit);
// Fills every place of `sockets` from `first` on with that rank's call. A caller without the token
// is told nothing, and hung up on.
void answer_ranks(const Socket& listener, const std::string& token, int first,
                  std::vector<Socket>& sockets, Socket::Limit limit);

}  // namespace draftgraph
