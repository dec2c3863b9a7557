#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "draftgraph/internal/fail.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/post.hpp"

namespace draftgraph {
namespace {

struct Inbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Letter> letters;
  bool closed = false;
};

bool is_heartbeat(const Letter& letter) { return letter.kind == Letter::Kind::Heartbeat; }

class ThreadPost final : public Post {
 public:
  ThreadPost(std::shared_ptr<std::deque<Inbox>> inboxes, int rank,
             std::chrono::nanoseconds deadline)
      : inboxes_(std::move(inboxes)), mine_((*inboxes_)[rank]), rank_(rank), deadline_(deadline) {}

  ~ThreadPost() override {
    std::vector<Letter> unread;  // outlives the lock, since freeing an attachment can wait
    const std::scoped_lock lock(mine_.mutex);
    mine_.closed = true;
    unread.swap(mine_.letters);
  }
  ThreadPost(const ThreadPost&) = delete;
  ThreadPost& operator=(const ThreadPost&) = delete;

  void send_to_peers(const Letter& letter) override {
    for (Inbox& inbox : *inboxes_) {
      if (&inbox == &mine_) continue;
      const std::scoped_lock lock(inbox.mutex);
      if (inbox.closed) continue;
      std::erase_if(inbox.letters,
                    [&](const Letter& old) { return old.from == rank_ && is_heartbeat(old); });
      inbox.letters.emplace_back(letter).from = rank_;
      inbox.changed.notify_one();
    }
  }

  std::vector<Letter> collect() override {
    const std::scoped_lock lock(mine_.mutex);
    return std::exchange(mine_.letters, {});
  }

  bool wait(std::chrono::nanoseconds limit, int awaited) override {
    if (times_out_in_turn(awaited)) return false;
    std::unique_lock lock(mine_.mutex);
    return mine_.changed.wait_for(lock, limit, [&] { return !mine_.letters.empty(); });
  }

 private:
  // A driver that runs threads in turn has to be told of the wait. It keeps its own time, and
  // heartbeats, which go by the real clock, must not change its schedule.
  bool times_out_in_turn(int awaited) {
    Turns* turns = this_thread_state().turns;
    const auto has_news = [&] {
      const std::scoped_lock lock(mine_.mutex);
      return !std::ranges::all_of(mine_.letters, is_heartbeat);
    };
    const auto describe = [&] { return concat("rank ", awaited, " to come to a rendezvous"); };
    return turns != nullptr && turns->times_out(has_news, describe, deadline_);
  }

  std::shared_ptr<std::deque<Inbox>> inboxes_;
  Inbox& mine_;
  int rank_;
  std::chrono::nanoseconds deadline_;
};

}  // namespace

std::vector<std::unique_ptr<Post>> make_thread_posts(int world_size,
                                                     std::chrono::nanoseconds deadline) {
  const auto inboxes = std::make_shared<std::deque<Inbox>>(world_size);
  std::vector<std::unique_ptr<Post>> posts;
  posts.reserve(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    posts.push_back(std::make_unique<ThreadPost>(inboxes, rank, deadline));
  }
  return posts;
}

}  // namespace draftgraph
