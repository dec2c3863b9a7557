#include "cuda/nccl_collectives.hpp"

#include "collectives/watchdog.hpp"
#include "cuda/calls.hpp"
#include "cuda/nccl_handle.hpp"
#include "cuda/progress_mark.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/membership.hpp"

namespace draftgraph {
namespace {

using namespace on_cuda;

class NcclCollectives final : public Collectives {
 public:
  explicit NcclCollectives(const CollectiveSetup& setup)
      : Collectives(setup),
        place_{setup.rank, setup.world_size, setup.device},
        count_(zeroed_word(MemoryKind::Device)),
        pinned_count_(zeroed_word(MemoryKind::Pinned)) {
    NcclLibrary::get();
    if (!setup.lent) return;
    const NcclHandle::Place found = handle_.emplace(*setup.lent, setup.deadlines.host).place();
    if (found == place_) return;
    fail(ErrorCode::InvalidInput, "rank ", place_.rank, " of ", place_.world_size, " on device ",
         place_.device, " was lent the communicator of rank ", found.rank, " of ", found.world_size,
         " on device ", found.device);
  }

  // An orderly end needs every peer, and no collective that is still waiting.
  ~NcclCollectives() override {
    const bool lost_a_peer = watchdog_ && watchdog_->has_lost_a_peer();
    watchdog_.reset();
    if (lost_a_peer || is_in_a_collective()) end_waits();
  }
  NcclCollectives(const NcclCollectives&) = delete;
  NcclCollectives& operator=(const NcclCollectives&) = delete;

  Message offer() override { return {.note = place_.rank == 0 && !handle_ ? make_nccl_id() : ""}; }

  void join(const std::vector<Message>& offers, std::unique_ptr<Post> post,
            const std::function<void()>& keep_waiting) override {
    if (!handle_) handle_.emplace(offers.front().note, place_, setup_.deadlines.host, keep_waiting);
    watchdog_.emplace(Watchdog::Subject{place_.rank, place_.world_size, setup_.deadlines,
                                        pinned_count_.data<std::uint32_t>(),
                                        setup_.status.pinned.data<std::uint32_t>(),
                                        [this] { return handle_ && handle_->has_failed(); },
                                        [this] {
                                          abort();
                                          end_waits();
                                        }},
                      std::move(post));
  }

  void enqueue(StreamView stream, const Collective& collective) override {
    if (!handle_ || !watchdog_)
      fail(ErrorCode::Misuse, "the communicator has not joined its peers");
    const auto& [collectives, kind, from, to, connects] = collective;
    const std::shared_ptr<void> pause = connects ? watchdog_->pause() : nullptr;
    mark(stream);
    try {
      if (kind == Collective::Kind::AllReduce) {
        handle_->all_reduce(native(stream), to.data<float>(), to.size() / sizeof(float));
      } else {
        handle_->all_gather(native(stream), from.data(), to.data(), from.size());
      }
    } catch (const Error& error) {
      // A capture is dropped whole, but eagerly the peers now wait for what will never come.
      const bool is_captured = setup_.driver->is_capturing(stream);
      const bool timed_out = error.code() == ErrorCode::Timeout;
      if (!is_captured || timed_out) abort();
      if (is_captured && timed_out) fail(error.code(), error.what(), "; ", kCaptureTogether);
      throw;
    }
    mark(stream);
  }

  bool is_overdue() const override { return watchdog_ && watchdog_->is_overdue(); }

 private:
  Buffer zeroed_word(MemoryKind kind) const {
    Buffer word = Buffer::allocate(setup_.driver, setup_.device, sizeof(std::uint32_t), kind);
    setup_.driver->zero(setup_.stream, word.data(), word.size());
    setup_.driver->synchronize(setup_.stream);
    return word;
  }

  void mark(StreamView stream) const {
    checked(stream.device, "marking a collective", [&] {
      return launch_progress_mark(
          native(stream), {count_.data<std::uint32_t>(), pinned_count_.data<std::uint32_t>(),
                           setup_.status.pinned.data<std::uint32_t>(),
                           setup_.status.on_device.data<std::uint32_t>()});
    });
  }

  bool is_in_a_collective() const {
    return std::atomic_ref(*pinned_count_.data<std::uint32_t>()).load() % 2 == 1;
  }

  void end_waits() noexcept final {
    // A server's communicator is left alone unless it is stuck. If it gets so, the watchdog is
    // back.
    if (handle_ && (!setup_.lent || is_in_a_collective())) handle_->abort();
  }

  NcclHandle::Place place_;
  Buffer count_;
  Buffer pinned_count_;
  std::optional<NcclHandle> handle_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

std::shared_ptr<Collectives> make_nccl_collectives(const CollectiveSetup& setup) {
  return std::make_shared<NcclCollectives>(setup);
}

}  // namespace draftgraph
