#include "bench/draft_step.hpp"

#include <algorithm>
#include <numeric>

#include "bench/pause.hpp"
#include "bench/random_values.hpp"
#include "common/limits.hpp"
#include "draft/draft_runner.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::bench {
namespace {

// The anchor, and the positions past it.
int growth_of(const DrafterSpec& spec) { return 1 + spec.spare_positions; }

DrafterOptions room_for(const std::vector<Load>& loads, const DrafterSpec& spec) {
  const Room room = Room::for_loads(loads, growth_of(spec));
  const bool needs_q =
      std::ranges::any_of(loads, [](const Load& load) { return !is_greedy(load.sampling); });
  return {.slots = room.slots,
          .max_context = room.max_context,
          .kv_tokens = room.kv_tokens,
          .max_insert_rows = room.slots * (spec.drafts + 1),
          .distribution = needs_q ? DraftDistribution::Dense : DraftDistribution::None};
}

}  // namespace

// It holds the method behind a Drafter, which cannot be given a shard or made-up K and V.
class DraftStep::Shard {
 public:
  Shard(const WeightLoader& loader, const DrafterConfig& config, const DrafterOptions& options)
      : rank_(loader.rank()),
        slots_(options.slots),
        round_rows_(config.spec.drafts + 1),
        drafter_(loader, config, options),
        taps_(random_matrix(rank_, DType::BF16, options.max_insert_rows,
                            static_cast<int>(config.spec.taps.size()) * config.spec.hidden_size)) {
    fill_random(rank_, drafter_.kv().blocks().pool(Tier::Device), DType::BF16);
  }

  Times time(const Load& load, int replays, double pause_ms) {
    expect_within("the batch", load.batch, 1, slots_);
    for (int slot = 0; slot < slots_; ++slot) drafter_.kv().release(rank_.stream(), slot);
    std::vector<Span> spans;
    std::vector<Sequence> sequences;
    for (int slot = 0; slot < load.batch; ++slot) {
      const int context = load.context_of(slot);
      expect_within("the context", context, 1, kMaxContext);
      drafter_.kv().add(rank_.stream(), slot, context + growth_of(drafter_.spec()), context);
      const int kept = std::min(context, round_rows_);
      spans.push_back({slot, context - kept, kept});
      const int anchor = (slot + 1) % drafter_.spec().vocabulary;
      sequences.push_back({slot, context, anchor, 0, load.sampling_of(slot)});
    }
    std::vector<std::int32_t> tokens(spans.size() * round_rows_);
    std::iota(tokens.begin(), tokens.end(), 0);
    for (std::int32_t& token : tokens) token %= drafter_.spec().vocabulary;
    const TapRows inserted = as_tap_rows(rank_.allocate_copy(spans), load.batch,
                                         rank_.allocate_copy(tokens), load.batch * round_rows_);
    const Batch batch = as_batch(rank_.allocate_copy(sequences), load.batch);
    const Step step = [&](Recorder& recorder) {
      {
        const ScratchScope scope(rank_);
        const Matrix taps = taps_.slice_rows(0, load.batch * round_rows_);
        drafter_.insert(recorder, {&taps, 1}, inserted);
      }
      drafter_.draft(recorder, batch);
    };
    std::function<void()> between;
    if (pause_ms > 0) between = [&] { enqueue_pause(rank_, pause_ms); };
    Times times = time_graph(rank_, step, replays, between);
    rank_.check_status();
    expect_usable_drafts(rank_, drafter_.outputs().faults.slice_rows(0, load.batch));
    return times;
  }

 private:
  Rank& rank_;
  int slots_;
  int round_rows_;
  DraftRunner drafter_;
  Matrix taps_;
};

DraftStep::DraftStep(std::shared_ptr<RankGroup> group, const ModelShape& shape,
                     const std::vector<Load>& loads, int shards)
    : group_(std::move(group)), shards_(group_->world_size()) {
  expect_within("the shard count", shards, 1, group_->world_size() > 1 ? 1 : RankGroup::kMaxRanks);
  const std::shared_ptr<Checkpoint> checkpoint = random_drafter(shape);
  const DrafterConfig config = read_drafter_config(*checkpoint, {});
  const DrafterOptions room = room_for(loads, config.spec);
  group_->run([&](Rank& rank) {
    const WeightLoader loader(rank, *checkpoint, DType::BF16,
                              {rank.index(), shards * rank.world_size()});
    DrafterOptions options = room;
    if (options.distribution == DraftDistribution::Dense && shards * rank.world_size() == 1) {
      options.logits =
          Matrix::allocate(rank, DType::F32, room.slots * shape.drafts, shape.vocabulary);
    }
    shards_[rank.index()] = std::make_unique<Shard>(loader, config, options);
  });
}

DraftStep::~DraftStep() = default;

Times DraftStep::time(const Load& load, int replays, double pause_ms) {
  std::vector<Times> times(shards_.size());
  group_->run([&](Rank& rank) {
    times[rank.index()] = shards_[rank.index()]->time(load, replays, pause_ms);
  });
  return times.front();
}

void expect_usable_drafts(Rank& rank, const Matrix& faults) {
  for (int row = 0; row < faults.rows; ++row) {
    DraftFault fault = DraftFault::None;
    rank.download(std::as_writable_bytes(std::span(&fault, 1)), faults.slice_rows(row, 1).buffer);
    if (fault == DraftFault::None) continue;
    fail(ErrorCode::Device, "sequence ", row, " got unusable drafts (DraftFault ",
         static_cast<int>(fault), "), so the time means nothing");
  }
}

}  // namespace draftgraph::bench
