#include "collectives/watchdog.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <tuple>
#include <utility>

namespace draftgraph {

using namespace std::chrono_literals;

Watchdog::Watchdog(Subject subject, std::unique_ptr<Post> post)
    : subject_(std::move(subject)),
      post_(std::move(post)),
      peers_(subject_.world_size),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

bool Watchdog::is_overdue() const {
  const std::uint32_t marks = std::atomic_ref(*subject_.marks).load();
  return marks % 2 == 1 && marks == overdue_at_;
}

std::shared_ptr<void> Watchdog::pause() {
  paused_ = true;
  return {this, [this](void*) { paused_ = false; }};
}

void Watchdog::watch(const std::stop_token& stop) {
  const auto tick = std::clamp(subject_.deadlines.device / 16, 1ms, 50ms);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  std::uint32_t seen = 0;
  Clock::duration waited{};
  for (Clock::time_point last = Clock::now(); !stop.stop_requested();) {
    stopped.wait_for(lock, stop, tick, [] { return false; });
    const std::uint32_t marks = std::atomic_ref(*subject_.marks).load();
    post_->send_to_peers({Letter::Kind::Heartbeat, marks});
    hear_from_peers();
    // A long gap means that this process was stopped, which is no peer's fault.
    const Clock::time_point now = Clock::now();
    waited += std::min<Clock::duration>(now - std::exchange(last, now), 4 * tick);
    if (std::exchange(seen, marks) != marks || paused_) waited = {};
    if (marks % 2 == 1) judge(marks, waited);
  }
}

void Watchdog::hear_from_peers() {
  for (const Letter& letter : post_->collect()) {
    Peer& peer = peers_[letter.from];
    if (letter.kind == Letter::Kind::Heartbeat) {
      peer = {static_cast<std::uint32_t>(letter.number)};
    } else if (!peer.departure) {
      peer.departure = letter.kind;
      if (letter.kind == Letter::Kind::Lost) lost_a_peer_ = true;
    }
  }
}

// One that died, or left, or has gone silent, or else the one whose device is furthest behind.
int Watchdog::likeliest_culprit(std::uint32_t marks) const {
  const Clock::time_point lately = Clock::now() - subject_.deadlines.device / 2;
  const auto suspicion = [&](int rank) {
    const Peer& peer = peers_[rank];
    return std::tuple(rank != subject_.rank, peer.departure == Letter::Kind::Lost,
                      peer.departure.has_value(), peer.last_heard < lately,
                      static_cast<std::int32_t>(marks - peer.marks));
  };
  int culprit = 0;
  for (int rank = 1; rank < subject_.world_size; ++rank) {
    if (suspicion(rank) > suspicion(culprit)) culprit = rank;
  }
  return culprit;
}

void Watchdog::judge(std::uint32_t marks, Clock::duration waited) {
  const int culprit = likeliest_culprit(marks);
  const std::optional<Letter::Kind> departure = peers_[culprit].departure;
  const bool is_broken = departure == Letter::Kind::Lost || subject_.has_failed();
  if (!is_broken && waited < subject_.deadlines.device) return;
  // The status comes first, so that whatever an aborted collective leaves is known to be invalid.
  std::uint32_t clear = 0;
  std::atomic_ref(*subject_.status).compare_exchange_strong(clear, culprit + 1);
  overdue_at_ = marks;
  if (is_broken || departure ||
      waited >= subject_.deadlines.device + subject_.deadlines.nccl_grace) {
    subject_.abort();
  }
}

}  // namespace draftgraph
