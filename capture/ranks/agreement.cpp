// How ranks come to the same decision, or to the same error.
#include <algorithm>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"
#include "ranks/socket_post.hpp"

namespace draftgraph {
namespace {

// NCCL pairs collectives by their order alone, so two of its graphs that cross break that rule too.
[[noreturn]] void refuse_mismatch(const std::vector<Message>& messages) {
  std::string text = "the ranks disagree, so nothing was launched:";
  bool graphs_cross = true;
  for (std::size_t rank = 0; rank < messages.size(); ++rank) {
    const std::string& choice = messages[rank].choice;
    text += concat(" rank ", rank, " is about ", choice, ";");
    graphs_cross &= choice.starts_with("to replay") && choice.find(kOverNccl) != std::string::npos;
  }
  fail(ErrorCode::Misuse, text, " make the same calls in the same order on every rank ",
       graphs_cross ? "[collective-order] " : "", "[rank-mismatch]");
}

// A virtual device runs only while its own process waits for it, and a peer may need its work.
void run_virtual_device(Rank& rank) {
  const bool had_failed = status_error(rank).has_value();
  rank.synchronize();
  const std::optional<Error> failure = had_failed ? std::nullopt : status_error(rank);
  if (!failure || failure->code() != ErrorCode::Timeout) return;
  // To wait for that peer again on the host would only add a second deadline.
  state_of(rank).rendezvous.abort(*failure);
  throw Error(*failure);
}

// A timeout may only follow from another rank's failure, so it comes last.
std::optional<Error> first_failure(const std::vector<Message>& messages) {
  std::optional<Error> timeout;
  for (const Message& message : messages) {
    if (message.failure && message.failure->code() != ErrorCode::Timeout) return message.failure;
    if (!timeout) timeout = message.failure;
  }
  return timeout;
}

}  // namespace

Error blame_on(int rank) {
  const std::string name = concat("rank ", rank);
  try {
    throw;
  } catch (const Error& error) {
    if (error.culprit()) return error;
    const std::string message = error.what();
    const bool is_named = message.starts_with(name + ":") || message.starts_with(name + " ");
    return {error.code(), is_named ? message : concat(name, ": ", message), rank};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::OutOfMemory, concat(name, ": the host is out of memory"), rank};
  } catch (const std::exception& error) {
    return {ErrorCode::PeerFailure, concat(name, " failed: ", error.what()), rank};
  } catch (...) {
    return {ErrorCode::PeerFailure, concat(name, " failed: an exception of unknown type"), rank};
  }
}

std::vector<Message> meet(Rank& rank, Message message) {
  refuse_if_inherited(*rank.driver());
  RankState& state = state_of(rank);
  if (state.setup.peers_are_processes && state.device_info.is_virtual && !message.failure)
    run_virtual_device(rank);
  std::vector<Message> messages = state.rendezvous.all_gather(std::move(message));
  const auto differs = [&](const Message& other) { return other.choice != messages[0].choice; };
  if (std::ranges::any_of(messages, differs)) {
    // A rank that has failed has a reason to be somewhere else.
    if (const std::optional<Error> failure = first_failure(messages)) throw Error(*failure);
    refuse_mismatch(messages);
  }
  return messages;
}

std::optional<Error> try_together(Rank& rank, const std::string& choice,
                                  const std::function<void()>& action) {
  Message mine{choice};
  try {
    action();
  } catch (const Error& error) {
    mine.failure = rank.world_size() > 1 ? blame_on(rank.index()) : error;
  } catch (...) {
    if (rank.world_size() == 1) throw;
    mine.failure = blame_on(rank.index());
  }
  // Waiting for a rank that has stalled or died would only add a second deadline.
  if (mine.failure && mine.failure->culprit().value_or(rank.index()) != rank.index()) {
    state_of(rank).rendezvous.abort(*mine.failure);
    throw Error(*mine.failure);
  }
  try {
    return first_failure(meet(rank, mine));
  } catch (const Error& error) {
    // A peer may be silent because it still waits in NCCL for this rank.
    if (mine.failure && error.code() == ErrorCode::Timeout) throw Error(*mine.failure);
    throw;
  }
}

std::unique_ptr<Post> open_post(Rank& rank) {
  using Posts = std::vector<std::unique_ptr<Post>>;
  const std::string choice = "to open a channel";
  const RankSetup& setup = state_of(rank).setup;
  if (setup.peers_are_processes) {
    const auto gather = [&](const std::string& mine) { return rank.agree(choice, mine); };
    return connect_processes({setup.index, setup.world_size, setup.device, gather, setup.address},
                             setup.deadlines.host);
  }
  const auto mine = std::make_shared<Posts>();
  if (setup.index == 0) *mine = make_thread_posts(setup.world_size, setup.deadlines.host);
  const std::vector<Message> all = meet(rank, {.choice = choice, .attachment = mine});
  return std::move(std::static_pointer_cast<Posts>(all.front().attachment)->at(setup.index));
}

void Rank::together(const std::string& choice, const std::function<void()>& action) {
  refuse_if_inherited(*driver());
  refuse_during_capture("a collective call");
  if (const std::optional<Error> failure = try_together(*this, choice, action)) {
    throw Error(*failure);
  }
}

std::vector<std::string> Rank::agree(const std::string& choice, const std::string& note) {
  refuse_during_capture("a collective call");
  check_status();
  std::vector<std::string> notes;
  for (Message& message : meet(*this, {choice, note})) notes.push_back(std::move(message.note));
  return notes;
}

void Rank::barrier() {
  refuse_during_capture("a barrier");
  meet(*this, {"to pass a barrier"});
}

}  // namespace draftgraph
