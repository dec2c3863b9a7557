// How ranks come to the same decision, or to the same error.
#include <algorithm>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"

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

std::optional<Error> first_failure(const std::vector<Message>& messages) {
  for (const Message& message : messages) {
    if (message.failure) return message.failure;
  }
  return {};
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
  RankState& state = state_of(rank);
  // A virtual device runs only while its own process waits for it, and a peer may need its work.
  if (state.setup.peers_are_processes && state.device_info.is_virtual && !message.failure) {
    rank.synchronize();
  }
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
  return first_failure(meet(rank, std::move(mine)));
}

void Rank::together(const std::string& choice, const std::function<void()>& action) {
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
