#pragma once

#include "collectives/channel.hpp"
#include "draftgraph/internal/fail.hpp"
#include "execution/waiting.hpp"
#include "model/objects.hpp"

namespace draftgraph::mock {

struct Communicator;

// The communicators that talk to each other.
struct Clique {
  struct Split {
    std::shared_ptr<Communicator> child;  // null for a rank that stays out
    int color = 0;
    int key = 0;
  };

  int number = 0;
  int size = 0;
  std::map<int, int> devices;  // by rank, of those that have joined
  // By sender and receiver. Collectives have one channel, under (-1, -1).
  std::map<std::pair<int, int>, Channel> channels;
  std::map<int, std::map<int, Split>> splits;  // by each rank's count of them, then by rank

  bool is_complete() const { return std::ssize(devices) == size; }
};

// A program's own deadline on its collectives, since NCCL has none.
struct Watch {
  Time deadline;
  std::function<void(int late_rank)> report;
  Time grace;  // from the report to the abort
  std::function<void()> abort;
  Time host_deadline;  // for a call that waits for the other ranks' calls
};

struct Communicator {
  std::shared_ptr<Clique> clique;  // null until a split is complete
  int rank = 0;
  int device = 0;
  bool blocking = true;
  int splits = 0;
  bool aborted = false;
  std::optional<Watch> watch;

  // A communicator's work runs in the order it was issued, whatever the streams.
  MarkPtr last;
  CapturePoint last_captured;
  // Every graph that has one of its collectives shares this.
  std::shared_ptr<const CallSite*> held_by_graphs = std::make_shared<const CallSite*>();

  // What its last call still waits for, and the streams that the call used.
  std::vector<Awaited> unfinished;
  std::vector<StreamPtr> unpolled;
  bool in_progress = false;
  bool polled = false;

  std::string name() const {
    return concat("rank ", rank, " of communicator ", clique ? clique->number : 0);
  }
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

}  // namespace draftgraph::mock
