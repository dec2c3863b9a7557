// A server's calls do not meet on the host, and exchanges of different sizes would mix up their
// data. So each call starts with an exchange of one fixed size, in which the ranks compare what
// they are at.
#pragma once

#include <initializer_list>
#include <string_view>

#include "support/vote.hpp"

namespace draftgraph::kernels {

// Unless all ranks give the same, sets every rank's status. With one rank it launches nothing.
void check_same_call(Recorder& recorder, const Workspace& workspace, std::string_view call,
                     std::initializer_list<int> sizes);

// ---- Between call_check.cpp and call_check.cu.

// Its rows find the least and the greatest signature.
struct CallBallot {
  static constexpr int kRows = 2;

  Vote signature = 0;
  Deadline deadline;

  DRAFTGRAPH_PORTABLE static int rows() { return kRows; }
  DRAFTGRAPH_PORTABLE static int votes() { return 1; }
  DRAFTGRAPH_PORTABLE Vote vote(int row, int /*which*/) const {
    return row == 0 ? signature : ~signature;
  }
  DRAFTGRAPH_PORTABLE void settle(int row, Vote least) const {
    const volatile std::uint32_t& earlier_failure = *deadline.device_status;
    if (least == vote(row, 0) || earlier_failure != 0) return;
    *deadline.status = WaitStatus::kCallsDiffer;
    *deadline.device_status = WaitStatus::kCallsDiffer;
  }
};

}  // namespace draftgraph::kernels
