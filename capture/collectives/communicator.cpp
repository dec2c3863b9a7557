#include "draftgraph/communicator.hpp"

#include "collectives/collectives.hpp"
#include "collectives/trial_sum.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

std::shared_ptr<Collectives> make_end(Rank& rank) {
  const RankSetup& own = state_of(rank).setup;
  if (own.threads_share_a_card) {
    fail(ErrorCode::Device, "NCCL takes one rank of a process on each card, and these share one");
  }
  CollectiveSetup setup{own.driver, own.index,     own.world_size,
                        own.device, own.deadlines, wait_status(rank)};
  setup.stream = rank.stream();
  if (!own.transport.lent.empty()) setup.lent = own.transport.lent.front();
  if (setup.lent && rank.device_info().is_virtual) {
    fail(ErrorCode::InvalidInput, "the CPU model cannot use a real NCCL communicator");
  }
  std::shared_ptr<Collectives> end = own.peers_are_processes && rank.device_info().is_virtual
                                         ? make_host_collectives(setup)
                                         : own.driver->make_collectives(setup);
  Collectives* const address = end.get();
  return {address, [driver = own.driver, end = std::move(end)](Collectives*) mutable {
            release_outside_capture(*driver, [last = std::move(end)] {});
          }};
}

// Collective. Sets `end` unless it returns why not.
std::optional<Error> try_to_join(Rank& rank, std::shared_ptr<Collectives>& end) {
  const std::string choice = "to connect to NCCL";
  Message offer;
  std::optional<Error> failure = try_together(rank, choice, [&] {
    end = make_end(rank);
    offer = end->offer();
  });
  if (failure) return failure;
  offer.choice = choice;
  const std::vector<Message> offers = meet(rank, std::move(offer));
  std::unique_ptr<Post> post = open_post(rank);
  Rendezvous& rendezvous = state_of(rank).rendezvous;
  return try_together(rank, choice, [&] {
    end->join(offers, std::move(post), [&] {
      rendezvous.heartbeat();
      if (const std::optional<Error> known = rendezvous.failure()) throw Error(*known);
    });
  });
}

}  // namespace

const Communicator& Rank::connect() {
  if (state_->communicator) return *state_->communicator;
  if (CaptureContext::active()) {
    enforce(rules::Finding{"unprimed",
                           concat("rank ", index(), ": NCCL cannot connect on device ", device(),
                                  " inside a capture; call Rank::connect before it")});
  }
  if (!state_->connect_failure) {
    std::shared_ptr<Collectives> end;
    std::optional<Error> failure = try_to_join(*this, end);
    if (!failure) failure = try_a_sum(*this, end);
    if (!failure) {
      state_->collectives = end;
      return state_->communicator.emplace(Communicator(*this, end));
    }
    if (end) end->abort();  // its peers may not be there for an orderly end
    // Memory may be there the next time, and a bad setting is no reason to do without NCCL.
    if (failure->code() == ErrorCode::OutOfMemory || failure->code() == ErrorCode::InvalidInput) {
      throw Error(*failure);
    }
    state_->connect_failure.emplace(ErrorCode::Unavailable, failure->what(), failure->culprit());
  }
  throw Error(*state_->connect_failure);
}

Communicator::Communicator(const Rank& rank, std::shared_ptr<Collectives> collectives)
    : rank_(&rank), collectives_(std::move(collectives)) {}

void Communicator::launch(Recorder& recorder, const Collective& collective) const {
  if (&recorder.rank() != rank_) {
    enforce(rules::Finding{"rank-ownership",
                           concat("rank ", recorder.rank().index(),
                                  ": rank ownership: its recorder was given to the communicator "
                                  "of another rank; use its own, from Rank::connect")});
  }
  recorder.launch(make_launch(collective));
}

void Communicator::all_reduce(Recorder& recorder, const Buffer& values) const {
  failing_the_capture([&] {
    if (values.empty() || values.size() % sizeof(float) != 0) {
      fail(ErrorCode::Misuse, "an all-reduce takes one or more floats, not ", values.size(),
           " bytes");
    }
  });
  launch(recorder, {collectives_, Collective::Kind::AllReduce, values, values});
}

void Communicator::all_gather(Recorder& recorder, const Buffer& mine, const Buffer& all) const {
  const int ranks = recorder.rank().world_size();
  failing_the_capture([&] {
    if (mine.empty() || all.size() != mine.size() * ranks) {
      fail(ErrorCode::Misuse, "an all-gather takes one or more bytes and room for ", ranks,
           " times as many, not ", mine.size(), " and ", all.size());
    }
  });
  launch(recorder, {collectives_, Collective::Kind::AllGather, mine, all});
}

void Communicator::abort() const noexcept { collectives_->abort(); }

}  // namespace draftgraph
