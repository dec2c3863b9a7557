// A server's calls do not meet on the host, and exchanges of different sizes would mix up their
// data. So each call starts with an exchange of one fixed size, in which the ranks compare what
// they are at.
#pragma once

#include <array>
#include <initializer_list>
#include <string_view>

#include "core/batch_columns.hpp"
#include "core/candidate.hpp"
#include "exchange/vote.hpp"

namespace draftgraph::kernels {

// Unless all ranks give the same, sets every rank's status. With one rank it launches nothing.
// Of `batch`, it compares the settings that choose each request's tokens.
void check_same_call(Recorder& recorder, const Workspace& workspace, std::string_view call,
                     std::initializer_list<int> sizes, const Batch& batch = {});

// ---- Between call_check.cpp and call_check.cu.

// Each pair of its rows finds the least and the greatest hash of one share of the requests.
struct CallBallot {
  static constexpr int kShares = 8;
  static constexpr int kRows = 2 * kShares;

  Vote signature = 0;
  Deadline deadline;
  int requests = 0;
  BatchColumns batch;
  std::array<Strided<const float>, 3> penalties;
  Strided<const float> min_p;

  DRAFTGRAPH_PORTABLE static int rows() { return kRows; }
  DRAFTGRAPH_PORTABLE static int votes() { return 1; }
  DRAFTGRAPH_PORTABLE Vote vote(int row, int /*which*/) const {
    Vote hash = signature;
    for (int request = row / 2; request < requests; request += kShares) mix_request(hash, request);
    return row % 2 == 0 ? hash : ~hash;
  }
  DRAFTGRAPH_PORTABLE void settle(int row, Vote least) const {
    const volatile std::uint32_t& earlier_failure = *deadline.device_status;
    if (least == vote(row, 0) || earlier_failure != 0) return;
    *deadline.status = WaitStatus::kCallsDiffer;
    *deadline.device_status = WaitStatus::kCallsDiffer;
  }

  // Leaves out what is not used, which a server need not have set.
  DRAFTGRAPH_PORTABLE void mix_request(Vote& hash, int request) const {
    const Sequence sequence = batch.at(request);
    mix(hash, sequence.slot < 0 ? 0 : 1);
    if (sequence.slot < 0) return;
    for (const Strided<const float>& penalty : penalties)
      if (penalty.data != nullptr) mix(hash, ordered_bits(*penalty.row(request) + 0.0F));
    const SeededSampling& sampling = sequence.sampling;
    mix(hash, is_valid(sampling) ? 1 : 0);
    if (is_greedy(sampling)) return;
    mix(hash, ordered_bits(sampling.temperature));
    mix(hash, std::max(sampling.top_k, 0));
    mix(hash, ordered_bits(sampling.top_p));
    if (min_p.data != nullptr) mix(hash, ordered_bits(*min_p.row(request) + 0.0F));
    mix(hash, static_cast<Vote>(sampling.seed));
    mix(hash, static_cast<Vote>(sampling.seed >> 32));
    mix(hash, sequence.round);
  }

  DRAFTGRAPH_PORTABLE static void mix(Vote& hash, Vote word) {
    hash = (hash ^ word) * 0x9E3779B1;
    hash ^= hash >> 15;
  }
};

}  // namespace draftgraph::kernels
