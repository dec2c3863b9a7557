#include "draftgraph/rank.hpp"

#include <algorithm>
#include <utility>

#include "collectives/collectives.hpp"
#include "draftgraph/internal/buffer_origin.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "graphs/adopted_graphs.hpp"
#include "graphs/thread_state.hpp"
#include "memory/memory_ledger.hpp"
#include "ranks/exports.hpp"
#include "ranks/rank_state.hpp"

namespace draftgraph {
namespace {

// NCCL's kernels take a whole SM for each block, in clusters of four that must share a GPC. With
// this many free, some GPC of an H100 has room for one, wherever they lie.
constexpr int kSpareSms = 32;
// Enough for peers that are ending too. One that is not may be stopped, and must not hold this up.
constexpr std::chrono::milliseconds kExportPatience{500};

void expect_awake(const Rank& rank, const Buffer& buffer, std::string_view call) {
  if (!buffer.is_asleep()) return;
  enforce(rules::Finding{"stale-pointer", concat("rank ", rank.index(), ": ", call,
                                                 " uses memory that is asleep; wake it first")});
}

}  // namespace

RankState::RankState(Rank& rank, RankSetup given)
    : setup(std::move(given)),
      device_info(setup.driver->device_info(setup.device)),
      rendezvous(setup.index, setup.world_size, setup.deadlines.host, std::move(setup.post)),
      stream(setup.driver, setup.device),
      scratch(rank),
      graphs(rank) {}

RankState& state_of(const Rank& rank) noexcept { return *rank.state_; }

Rank::Rank(RankSetup setup) : state_(std::make_unique<RankState>(*this, std::move(setup))) {}

Rank::~Rank() {
  const std::shared_ptr<Driver> owner = driver();
  if (is_inherited(*owner)) {
    release_outside_capture(*owner, [state = std::shared_ptr(std::move(state_))] {});
    return;
  }
  // A free waits for the device, so a collective that has missed its deadline has to end first.
  if (state_->collectives && state_->collectives->is_overdue()) state_->collectives->abort();
  forget_adopter(*this);
  state_->graphs.clear();
  if (state_->setup.peers_are_processes) free_unmapped_exports(kExportPatience);
}

int Rank::index() const noexcept { return state_->setup.index; }
int Rank::world_size() const noexcept { return state_->setup.world_size; }
int Rank::device() const noexcept { return state_->setup.device; }
const Deadlines& Rank::deadlines() const noexcept { return state_->setup.deadlines; }
const DeviceInfo& Rank::device_info() const noexcept { return state_->device_info; }
const std::shared_ptr<Driver>& Rank::driver() const noexcept { return state_->setup.driver; }
StreamView Rank::stream() const noexcept { return state_->stream.view(); }
GraphCache& Rank::graphs() noexcept { return state_->graphs; }
std::size_t Rank::device_bytes() const noexcept { return *state_->device_bytes; }

int Rank::sm_budget() const noexcept {
  const RankSetup& setup = state_->setup;
  const int sm_count = device_info().sm_count;
  const bool owns_card_among_peers = setup.world_size > 1 && setup.sharers == 1;
  const int spare = setup.transport.spare_sms.value_or(
      owns_card_among_peers ? std::min(kSpareSms, sm_count / 4) : 0);
  return std::max(1, (sm_count - spare) / setup.sharers);
}

const Communicator* Rank::communicator() const noexcept {
  return state_->communicator ? &*state_->communicator : nullptr;
}

MemoryUse Rank::memory_use() const { return MemoryLedger::of(*driver()).read(device()); }
void Rank::reset_peak_memory() const { MemoryLedger::of(*driver()).reset_peak(device()); }

bool shares_device(const Rank& rank) noexcept { return state_of(rank).setup.sharers > 1; }

const TransportOptions& transport_options(const Rank& rank) noexcept {
  return state_of(rank).setup.transport;
}

std::size_t scratch_pool_bytes(const Rank& rank) noexcept { return state_of(rank).scratch.size(); }

std::shared_ptr<void> count_memory(const Rank& rank, Purpose purpose, std::size_t bytes) {
  std::shared_ptr<void> charge =
      MemoryLedger::of(*rank.driver()).charge(rank.device(), purpose, bytes);
  const auto total = state_of(rank).device_bytes;
  *total += bytes;
  return {nullptr, [total, bytes, charge = std::move(charge)](void*) mutable {
            *total -= bytes;
            charge.reset();
          }};
}

Buffer allocate_counted(const Rank& rank, std::size_t bytes, MemoryKind kind, Purpose purpose) {
  Buffer buffer = Buffer::allocate(rank.driver(), rank.device(), bytes, kind);
  if (bytes == 0 || kind != MemoryKind::Device) return buffer;
  return BufferOrigin::held_by(buffer, count_memory(rank, purpose, bytes));
}

Buffer Rank::allocate(std::size_t bytes, MemoryKind kind, Purpose purpose) {
  Buffer buffer = allocate_counted(*this, bytes, kind, purpose);
  if (kind == MemoryKind::Pageable) return buffer;  // which comes zeroed
  if (bytes > 0) driver()->zero(stream(), buffer.data(), bytes);
  synchronize();
  return buffer;
}

void Rank::upload(const Buffer& to, std::span<const std::byte> from) {
  refuse_if_inherited(*driver());
  refuse_during_capture("an upload");
  if (from.empty()) return;
  expect_awake(*this, to, "an upload");
  driver()->copy(stream(), to.slice(0, from.size()).data(), from.data(), from.size());
  synchronize();
}

void Rank::download(std::span<std::byte> to, const Buffer& from) {
  refuse_during_capture("a download");
  if (to.empty()) return;
  expect_awake(*this, from, "a download");
  if (BufferOrigin::step(from) != 0) {
    enforce(rules::Finding{
        "pool-alias", concat("rank ", index(), ": a download from scratch on device ", device(),
                             " would read whatever step ran last; give the output a buffer of "
                             "its own, from Rank::allocate")});
  }
  // A pageable copy blocks inside CUDA, where it could hold up a peer that the stream waits for.
  synchronize();
  driver()->copy(stream(), to.data(), from.slice(0, to.size()).data(), to.size());
  synchronize();
}

}  // namespace draftgraph
