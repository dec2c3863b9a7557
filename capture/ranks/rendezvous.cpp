#include "ranks/rendezvous.hpp"

#include <algorithm>
#include <utility>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

Rendezvous::Rendezvous(int rank, int world_size, std::chrono::milliseconds deadline,
                       std::unique_ptr<Post> post)
    : rank_(rank), deadline_(deadline), post_(std::move(post)), peers_(world_size) {}

void Rendezvous::read_post() {
  for (Letter& letter : post_->collect()) {
    Peer& peer = peers_[letter.from];
    peer.last_heard = Clock::now();
    if (letter.kind == Letter::Kind::Left || letter.kind == Letter::Kind::Lost) {
      if (!peer.departure) peer.departure = letter.kind;
    } else if (letter.kind == Letter::Kind::Heartbeat || letter.number < era_) {
      continue;
    } else if (letter.kind == Letter::Kind::Message) {
      peer.messages.push_back(std::move(letter));
    } else if (letter.message.failure) {
      note_failure(letter.number, {*letter.message.failure, std::stoull(letter.message.note)});
    }
  }
}

void Rendezvous::note_failure(std::uint64_t era, const Failure& failure) {
  Failure& first = failures_.emplace(era, failure).first->second;
  first.meetings = std::min(first.meetings, failure.meetings);
}

// All ranks throw from the same meeting, however late the last message of the one before arrives.
bool Rendezvous::has_failed() const {
  return failures_.contains(era_) && failures_.at(era_).meetings <= meetings_;
}

bool Rendezvous::is_missing(int rank) const {
  const std::deque<Letter>& messages = peers_[rank].messages;
  return rank != rank_ && (messages.empty() || messages.front().number != era_);
}

// A rank that has gone counts as the quietest of all.
std::optional<int> Rendezvous::quietest_missing() const {
  std::optional<int> quietest;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const Peer& peer = peers_[rank];
    if (!is_missing(rank)) continue;
    if (peer.departure) return rank;
    if (!quietest || peer.last_heard < peers_[*quietest].last_heard) quietest = rank;
  }
  return quietest;
}

// A rank that stalls halfway through a broadcast lets some peers go on, and leaves the rest waiting
// for it. Those who went on miss them as well, so whoever misses the fewest must speak first.
Rendezvous::Clock::duration Rendezvous::patience() const {
  int missing = 0;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) missing += is_missing(rank) ? 1 : 0;
  return deadline_ + Clock::duration(deadline_) / (2 * std::ssize(peers_)) * (missing - 1);
}

Error Rendezvous::departure_of(int rank) const {
  return {ErrorCode::PeerFailure,
          concat("rank ", rank,
                 peers_[rank].departure == Letter::Kind::Left
                     ? " has left the group"
                     : " has died, or its connection has broken",
                 "; start all ranks again"),
          rank};
}

// Every rank passes the failure on, so a peer hears of it before it sees this one leave.
void Rendezvous::end_era(const Error& failure) {
  note_failure(era_, {failure, meetings_});
  if (std::exchange(announced_, true)) return;
  const auto& [first, meetings] = failures_.at(era_);
  post_->send_to_peers(
      {Letter::Kind::Abort, era_, {.note = std::to_string(meetings), .failure = first}});
}

std::vector<Message> Rendezvous::try_all_gather(Message message) {
  read_post();
  if (has_failed()) return {};
  post_->send_to_peers({Letter::Kind::Message, era_, message});
  const Clock::time_point arrival = Clock::now();
  while (const std::optional<int> missing = quietest_missing()) {
    if (has_failed()) return {};
    const Peer& peer = peers_[*missing];
    const Clock::time_point limit = std::max(arrival, peer.last_heard) + patience();
    if (peer.departure || !post_->wait(limit - Clock::now(), *missing)) {
      found_here_ = true;
      end_era(peer.departure
                  ? departure_of(*missing)
                  : Error(ErrorCode::Timeout,
                          concat("rank ", *missing, " was silent for ", deadline_.count(),
                                 " ms while rank ", rank_, " was waiting ", message.choice),
                          missing));
      return {};
    }
    read_post();
  }
  // A peer that still needs this rank's message must not depend on its next call.
  while (post_->is_sending() && post_->wait(deadline_, rank_)) read_post();

  std::vector<Message> messages(peers_.size());
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank == rank_) continue;
    messages[rank] = std::move(peers_[rank].messages.front().message);
    peers_[rank].messages.pop_front();
  }
  messages[rank_] = std::move(message);
  ++meetings_;
  return messages;
}

std::vector<Message> Rendezvous::all_gather(Message message) {
  std::vector<Message> messages = try_all_gather(std::move(message));
  if (!messages.empty()) return messages;
  end_era(failures_.at(era_).error);
  throw Error(failures_.at(era_).error);
}

std::vector<Message> Rendezvous::start_afresh(const Message& message) {
  found_here_ = false;
  for (;;) {
    std::vector<Message> messages = try_all_gather(message);
    if (!messages.empty()) return messages;
    end_era(failures_.at(era_).error);
    if (found_here_) throw Error(failures_.at(era_).error);
    enter_era(era_ + 1);
  }
}

void Rendezvous::heartbeat() {
  constexpr int kBeatsPerDeadline = 8;
  if (peers_.size() == 1) return;
  const Clock::time_point now = Clock::now();
  if (now - last_beat_ < deadline_ / kBeatsPerDeadline) return;
  last_beat_ = now;
  post_->send_to_peers({Letter::Kind::Heartbeat});
}

void Rendezvous::abort(const Error& cause) {
  // A report of some other rank's fault keeps its type.
  if (cause.culprit() != rank_) return end_era(cause);
  const std::string name = concat("rank ", rank_);
  std::string reason = cause.what();
  if (reason.starts_with(name + ": ")) reason.insert(name.size(), " failed");
  end_era({ErrorCode::PeerFailure, reason, rank_});
}

std::optional<Error> Rendezvous::failure() {
  read_post();
  if (failures_.contains(era_)) return failures_.at(era_).error;
  const auto lost = std::ranges::find(peers_, Letter::Kind::Lost, &Peer::departure);
  if (lost == peers_.end()) return {};
  return departure_of(static_cast<int>(lost - peers_.begin()));
}

void Rendezvous::enter_era(std::uint64_t era) {
  era_ = era;
  meetings_ = 0;
  announced_ = false;
  read_post();
  failures_.erase(failures_.begin(), failures_.lower_bound(era));
  for (Peer& peer : peers_) {
    std::erase_if(peer.messages, [&](const Letter& letter) { return letter.number < era; });
  }
}

}  // namespace draftgraph
