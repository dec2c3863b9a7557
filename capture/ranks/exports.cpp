#include "ranks/exports.hpp"

#include <list>
#include <mutex>
#include <set>
#include <utility>

#include "draftgraph/internal/fork.hpp"

namespace draftgraph {
namespace {

using Clock = std::chrono::steady_clock;

// Its owner has let go of it.
struct RetiredExport {
  Buffer memory;
  std::unique_ptr<Post> post;
  int peers = 0;
  pid_t process = this_process();
  std::set<int> closed;  // a peer that has died maps nothing either

  bool is_unmapped_by(Clock::time_point limit) {
    if (process != this_process()) return false;
    do {
      for (const Letter& letter : post->collect()) closed.insert(letter.from);
      if (std::ssize(closed) == peers) return true;
    } while (Clock::now() < limit && post->wait(limit - Clock::now(), 0));
    return false;
  }
};

struct RetiredExports {
  std::mutex mutex;
  std::list<RetiredExport> held;

  // Never destroyed, since what is left at the exit may still be mapped.
  static RetiredExports& all() {
    static auto& instance = *new RetiredExports;
    return instance;
  }

  void keep(std::list<RetiredExport> some) {
    const std::scoped_lock lock(mutex);
    held.splice(held.end(), some);
  }
  std::list<RetiredExport> take() {
    const std::scoped_lock lock(mutex);
    return std::exchange(held, {});
  }
};

}  // namespace

SharedMappings::SharedMappings(const Rank& rank, Buffer exported, std::unique_ptr<Post> post)
    : driver_(rank.driver()),
      peers_(rank.world_size() - 1),
      exported_(std::move(exported)),
      post_(std::move(post)) {}

SharedMappings::~SharedMappings() {
  imports_.clear();
  post_->send_to_peers({Letter::Kind::Left});
  std::list<RetiredExport> retired;
  retired.push_back({std::move(exported_), std::move(post_), peers_});
  RetiredExports::all().keep(std::move(retired));
  free_unmapped_exports();
}

void* SharedMappings::import(int device, const std::string& handle) {
  return imports_.emplace_back(driver_->import_memory(device, handle)).get();
}

void free_unmapped_exports(std::chrono::milliseconds patience) noexcept {
  const Clock::time_point limit = Clock::now() + patience;
  std::list<RetiredExport> retired = RetiredExports::all().take();
  retired.remove_if([&](RetiredExport& one) { return one.is_unmapped_by(limit); });
  RetiredExports::all().keep(std::move(retired));
}

}  // namespace draftgraph
