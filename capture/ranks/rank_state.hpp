// What a Rank hides. Its methods are spread over this folder by subject.
#pragma once

#include <atomic>
#include <optional>
#include <set>
#include <unordered_map>

#include "draftgraph/error.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/rank.hpp"
#include "graphs/graph_contents.hpp"
#include "memory/scratch_pool.hpp"
#include "ranks/rendezvous.hpp"

namespace draftgraph {

struct RankSetup {
  std::shared_ptr<Driver> driver;
  int index = 0;
  int world_size = 1;
  int device = 0;
  int sharers = 1;  // of its card, itself included
  Deadlines deadlines;
  TransportOptions transport;  // `lent` has this rank's alone
  std::unique_ptr<Post> post;
  bool peers_are_processes = false;
  bool threads_share_a_card = false;  // any two of the group's
  std::string address;
};

struct PrimedVariant {
  bool everywhere = false;
  std::vector<void*> streams;     // of this rank
  std::function<void()> warm_up;  // what is left to do once every rank has come to it
};

// Takes a step's launches, once they have passed the rules, in place of the driver.
using Walker = std::function<void(StreamView, const Launch&)>;

struct Walk {
  Walker walker;
  StreamView stream;
  std::set<const EventState*> recorded;
};

struct RankState {
  RankState(Rank& rank, RankSetup given);

  RankSetup setup;
  DeviceInfo device_info;
  Rendezvous rendezvous;
  Stream stream;
  std::optional<Event> caught_up;  // to poll the stream with
  std::set<int> mapped_devices;
  std::optional<std::string> sharing_fault;
  // Shared, since a buffer may outlive its rank.
  std::shared_ptr<std::atomic<std::size_t>> device_bytes =
      std::make_shared<std::atomic<std::size_t>>();

  std::weak_ptr<WaitStatus> status;
  std::vector<std::weak_ptr<Buffer>> resettable;
  std::optional<Error> dropped_step;

  std::optional<Communicator> communicator;
  std::shared_ptr<Collectives> collectives;  // the communicator's
  std::optional<Error> connect_failure;

  ScratchPool scratch;
  std::unordered_map<std::string, PrimedVariant> primed;
  Walk* walk = nullptr;
  bool priming = false;
  GraphCache graphs;
};

RankState& state_of(const Rank& rank) noexcept;

// Undefined contents, counted in Rank::device_bytes().
Buffer allocate_counted(const Rank& rank, std::size_t bytes, MemoryKind kind = MemoryKind::Device,
                        Purpose purpose = Purpose::Scratch);

// Hands the step's launches to `walker`, which may launch others for real. Events are left out.
void walk(Rank& rank, StreamView stream, const Step& step, const Walker& walker);

// What the step would launch, by a walk.
StepSummary summarise(Rank& rank, const Step& step);
// Collective. Walks the step, and throws on all ranks unless it passes the rules and matches on
// all.
StepSummary agree_on_step(Rank& rank, const std::string& choice, const Step& step);

// Collective. A post beside the rendezvous's, for use on another thread.
std::unique_ptr<Post> open_post(Rank& rank);

// Collective. Every rank's message, or a rank-mismatch error if their choices differ.
std::vector<Message> meet(Rank& rank, Message message);
// Rank::together(), but it returns the error. Only a failure of the group itself is thrown.
std::optional<Error> try_together(Rank& rank, const std::string& choice,
                                  const std::function<void()>& action);

// Launches a step that the ranks have agreed on. If that fails, the peers wait for exchanges that
// the next step must not supply, so the rank refuses to go on until reset().
void keep_promise(Rank& rank, const StepSummary& step, const std::function<void()>& launch);

// What Rank::check_status() would throw.
std::optional<Error> status_error(Rank& rank);

// The exception being handled, as an error of this rank's.
Error blame_on(int rank);

}  // namespace draftgraph
