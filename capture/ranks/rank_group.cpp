#include "draftgraph/rank_group.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "environment.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/rank_state.hpp"
#include "ranks/socket_post.hpp"

namespace draftgraph {
namespace {

void check_settings(int world_size, int local_ranks, const Deadlines& deadlines,
                    const TransportOptions& transport) {
  if (world_size < 1 || world_size > RankGroup::kMaxRanks) {
    fail(ErrorCode::InvalidInput, "a group has 1 to ", RankGroup::kMaxRanks, " ranks, not ",
         world_size);
  }
  for (const auto deadline : {deadlines.host, deadlines.device, deadlines.nccl_grace}) {
    if (deadline.count() >= 1 && deadline <= std::chrono::hours(24)) continue;
    fail(ErrorCode::InvalidInput, "a deadline is 1 ms to a day, not ", deadline.count(), " ms");
  }
  if (!transport.lent.empty() && std::ssize(transport.lent) != local_ranks) {
    fail(ErrorCode::InvalidInput, "lend one communicator for each of this process's ", local_ranks,
         " ranks, not ", transport.lent.size());
  }
}

DeviceInfo find_device(Driver& driver, int rank, int device, const TransportOptions& transport) {
  refuse_if_inherited(driver);
  if (device < 0 || device >= driver.device_count()) {
    fail(ErrorCode::InvalidInput, "rank ", rank, ": there is no device ", device,
         "; the device count is ", driver.device_count());
  }
  DeviceInfo info = driver.device_info(device);
  if (const auto spare = transport.spare_sms; spare && (*spare < 0 || *spare >= info.sm_count)) {
    fail(ErrorCode::InvalidInput, "spare_sms must be from 0 to ", info.sm_count - 1, " on device ",
         device, ", not ", *spare);
  }
  return info;
}

// With NVLS, NCCL registers a graph's buffers while it is captured, and waits there for its peers.
// Threads may be captured in turn, and our buffers are not of a kind that it can register. There is
// no such setting for one communicator, and the user's own choice stands.
void turn_off_graph_registration() { setenv("NCCL_GRAPH_REGISTER", "0", 0); }

int count_distinct(const std::vector<std::string>& uuids) {
  return static_cast<int>(std::set(uuids.begin(), uuids.end()).size());
}

// What processes must have in common for their kernels to exchange the same messages.
std::string describe_settings(const DeviceInfo& info, const TransportOptions& transport) {
  constexpr std::array kNames{"auto", "peer", "nccl"};
  return concat("to start on ", info.is_virtual ? "the CPU model" : "a GPU", " with transport ",
                kNames.at(static_cast<std::size_t>(transport.transport)), ", pushes of up to ",
                transport.largest_push, " bytes and ", transport.lent.empty() ? "no" : "a",
                " lent communicator");
}

}  // namespace

// A parked thread for each rank but the first.
class RankGroup::Threads {
 public:
  explicit Threads(int world_size) {
    for (int index = 1; index < world_size; ++index) {
      threads_.emplace_back([this, index](const std::stop_token& stop) { serve(index, stop); });
    }
  }

  // `task` must not throw.
  void run(const std::function<void(int)>& task) {
    std::unique_lock lock(mutex_);
    task_ = &task;
    running_ = threads_.size();
    ++generation_;
    lock.unlock();
    started_.notify_all();
    task(0);
    lock.lock();
    finished_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  void serve(int index, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (std::uint64_t seen = 0; started_.wait(lock, stop, [&] { return generation_ != seen; });) {
      seen = generation_;
      lock.unlock();
      (*task_)(index);
      lock.lock();
      if (--running_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  const std::function<void(int)>* task_ = nullptr;
  std::uint64_t generation_ = 0;
  std::size_t running_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they stop before the rest goes
};

RankGroup::RankGroup(const std::shared_ptr<Driver>& driver, const std::vector<int>& devices,
                     const Deadlines& deadlines, const TransportOptions& transport) {
  const int size = static_cast<int>(devices.size());
  check_settings(size, size, deadlines, transport);
  std::vector<std::string> uuids;
  std::vector<std::unique_ptr<Post>> posts = make_thread_posts(size, deadlines.host);
  const bool any_share = std::set(devices.begin(), devices.end()).size() < devices.size();
  for (int index = 0; index < size; ++index) {
    const int device = devices[index];
    const DeviceInfo info = find_device(*driver, index, device, transport);
    const int sharers = static_cast<int>(std::ranges::count(devices, device));
    if (sharers > info.work_queues) {
      fail(ErrorCode::InvalidInput, sharers, " ranks cannot share device ", device, ", which runs ",
           info.work_queues, " streams at once; CUDA_DEVICE_MAX_CONNECTIONS raises that, up to 32");
    }
    TransportOptions own = transport;
    if (!own.lent.empty()) own.lent = {transport.lent[index]};
    uuids.push_back(info.uuid);
    ranks_.push_back(
        std::make_shared<Rank>(RankSetup{driver, index, size, device, sharers, deadlines, own,
                                         std::move(posts[index]), false, any_share}));
  }
  card_count_ = count_distinct(uuids);
  const bool may_use_nccl = size > 1 && !any_share && transport.transport != Transport::Peer;
  if (may_use_nccl && ranks_.front()->device_info().holds_data) turn_off_graph_registration();
  threads_ = std::make_unique<Threads>(size);
}

RankGroup::RankGroup(const std::shared_ptr<Driver>& driver, const Membership& membership,
                     const Deadlines& deadlines, const TransportOptions& transport)
    : threads_(std::make_unique<Threads>(1)) {
  const auto& [index, size, device, all_gather, address] = membership;
  check_settings(size, 1, deadlines, transport);
  if (index < 0 || index >= size) {
    fail(ErrorCode::InvalidInput, "a group of ", size, " has no rank ", index);
  }
  if (!all_gather) fail(ErrorCode::InvalidInput, "a Membership needs an all_gather");
  Membership reachable = membership;
  if (address.empty()) reachable.address = setting("DRAFTGRAPH_ADDRESS");
  // Connected first, so that the peers see this rank go if anything below fails.
  std::unique_ptr<Post> post = connect_processes(reachable, deadlines.host);
  const DeviceInfo info = find_device(*driver, index, device, transport);
  ranks_ = {std::make_shared<Rank>(RankSetup{driver, index, size, device, 1, deadlines, transport,
                                             std::move(post), size > 1, false, reachable.address})};
  const std::vector<std::string> uuids =
      ranks_.front()->agree(describe_settings(info, transport), info.uuid);
  card_count_ = count_distinct(uuids);
  state_of(*ranks_.front()).setup.sharers = static_cast<int>(std::ranges::count(uuids, info.uuid));
}

RankGroup::~RankGroup() {
  const Driver& owner = *ranks_.front()->driver();
  if (is_inherited(owner))
    release_outside_capture(owner, [threads = std::shared_ptr(std::move(threads_))] {});
}

const std::shared_ptr<Rank>& RankGroup::rank(int index) const {
  const int place = index - ranks_.front()->index();
  if (place < 0 || place >= std::ssize(ranks_)) {
    fail(ErrorCode::Misuse, "rank ", index, " of ", world_size(), " is not in this process");
  }
  return ranks_[place];
}

std::string_view RankGroup::evidence() const {
  if (ranks_.front()->device_info().is_virtual) return "cpu-model";
  return card_count_ == 1 ? "one-gpu" : "two-gpu";
}

void RankGroup::run(const std::function<void(Rank&)>& task) {
  refuse_if_inherited(*ranks_.front()->driver());
  refuse_during_capture("running a task on every rank");
  std::mutex mutex;
  std::exception_ptr first_failure;
  const auto note_failure = [&](Rank& rank, bool name_the_rank) {
    const Error blamed = blame_on(rank.index());
    const std::scoped_lock lock(mutex);
    if (!first_failure) {
      first_failure = name_the_rank ? std::make_exception_ptr(blamed) : std::current_exception();
    }
    state_of(rank).rendezvous.abort(blamed);
  };
  // A driver cannot see into other processes, so it cannot decide when their ranks run.
  const std::shared_ptr<Turns> turns = std::ssize(ranks_) == world_size()
                                           ? ranks_.front()->driver()->take_turns(world_size())
                                           : nullptr;
  threads_->run([&](int place) {
    Rank& rank = *ranks_[place];
    Turns* const outer = std::exchange(this_thread_state().turns, turns.get());
    if (turns) turns->enter(place);
    try {
      task(rank);
      // Otherwise a late failure would be one process's in this task, and its peers' in the next.
      if (state_of(rank).setup.peers_are_processes) meet(rank, {"to end its task"});
    } catch (const Error& error) {
      // A bad file or call is the caller's, whichever rank came to it first.
      note_failure(rank, rank.world_size() > 1 && error.code() != ErrorCode::InvalidInput &&
                             error.code() != ErrorCode::Misuse);
    } catch (...) {
      note_failure(rank, false);
    }
    if (turns) turns->leave(place);
    this_thread_state().turns = outer;
  });
  if (!first_failure) return;
  // The caller now hears of it for all of these ranks, so none of them throws it again.
  std::uint64_t era = 0;
  for (const auto& rank : ranks_) era = std::max(era, state_of(*rank).rendezvous.era());
  for (const auto& rank : ranks_) state_of(*rank).rendezvous.enter_era(era + 1);
  std::rethrow_exception(first_failure);
}

}  // namespace draftgraph
