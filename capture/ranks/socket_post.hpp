#pragma once

#include "draftgraph/membership.hpp"
#include "ranks/post.hpp"

namespace draftgraph {

// Collective. Connects every pair of processes by TCP, so each sees for itself when another dies.
// Nothing listens once it has returned.
std::unique_ptr<Post> connect_processes(const Membership& membership,
                                        std::chrono::milliseconds deadline);

}  // namespace draftgraph
