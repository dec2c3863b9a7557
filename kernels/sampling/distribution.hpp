// The target's distribution after penalties, temperature, min-p, top-k and top-p, without gathering
// its logits.
#pragma once

#include "rows/row_plan.hpp"
#include "sampling/penalties.hpp"
#include "sampling/row_reduction.hpp"

namespace draftgraph::kernels {

// Tokens whose logit is at least `floor` are kept, ties included; `summary.sum` covers only those.
struct RowDistribution {
  Summary summary;
  float floor = -INFINITY;

  DRAFTGRAPH_PORTABLE float probability(float logit, int token,
                                        const SeededSampling& sampling) const {
    return logit < floor ? 0 : summary.probability(logit, token, sampling);
  }
};

struct TargetDistribution {
  ShardedLogits logits;
  Buffer rows;  // a RowDistribution for each row, the same on every rank; scratch
  bool is_joint = false;
};

// What only a server asks for.
struct Truncation {
  Matrix min_p;           // by sequence; may be empty
  bool is_joint = false;  // top-p is a share of the whole mass, and not of what the others keep
};

// With `histories`, it first changes the logits of penalised sequences in place.
TargetDistribution find_distribution(Recorder& recorder, const Workspace& workspace,
                                     const ShardedLogits& logits,
                                     const RowHistories& histories = {},
                                     const Truncation& truncation = {});

// ---- Between distribution.cpp and distribution.cu.

// A row reduction to each row's argmax and normaliser.
struct Normalisation {
  LogitRows logits;
  RowDistribution* distributions = nullptr;
  Histories::View histories;
  const std::int32_t* row_tokens = nullptr;
  const kernels::Row* ragged_rows = nullptr;
  Strided<const float> min_p;
  bool is_joint = false;

  struct Row {
    float* values;
    int columns;
    int first_token;
    float inverse_temperature;
    RowPenalties penalties;

    DRAFTGRAPH_PORTABLE bool needs_adjusting() const { return penalties.counts != nullptr; }
    DRAFTGRAPH_PORTABLE void adjust(int column) const {
      penalties.apply(values, column, columns, first_token);
    }
    DRAFTGRAPH_PORTABLE Summary score(int column) const {
      const Quad quad = load_quad(values, column, columns, -INFINITY);
      return summarise(quad, quad, first_token + column, inverse_temperature);
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return logits.rows(); }
  DRAFTGRAPH_PORTABLE const SeededSampling& sampling(int row) const {
    return logits.sequences[row / logits.rows_each].sampling;
  }
  DRAFTGRAPH_PORTABLE Row open(int row) const {
    return {logits.values.row(row), logits.columns, logits.first_token,
            inverse_temperature(sampling(row)), penalties_of(row)};
  }
  DRAFTGRAPH_PORTABLE RowPenalties penalties_of(int row) const {
    const Sequence& sequence = logits.sequences[row / logits.rows_each];
    if (!sequence.sampling.is_penalised) return {};
    const int offset = ragged_rows != nullptr ? ragged_rows[row].offset : row % logits.rows_each;
    return {histories.penalties[sequence.slot], histories.counts.row(sequence.slot),
            offset > 0 ? row_tokens + (row - offset + 1) : nullptr, offset};
  }
  DRAFTGRAPH_PORTABLE void finish(int row, const Summary& whole) const {
    distributions[row] = {whole};
    if (min_p.data == nullptr || is_greedy(sampling(row))) return;
    const float least = *min_p.row(row / logits.rows_each);
    if (least > 0 && least <= 1 && whole.is_valid())
      distributions[row].floor = whole.max + sampling(row).temperature * logf(least);
  }
};

// Finds a row's floor by radix search, four bits of the logit a pass: first by count for top-k,
// then by mass for top-p. Each pass needs only a histogram summed over the ranks, and the result is
// exact however many tokens are kept, which a fixed list of candidates could not be.
class FloorSearch {
 public:
  static constexpr int kBuckets = 16;
  static constexpr int kMaxPasses = 16;
  using Histogram = std::array<float, kBuckets>;

  // It starts from the floor that min-p has set.
  DRAFTGRAPH_PORTABLE FloorSearch(const Normalisation& rows, int row)
      : row_(rows.distributions[row]), sampling_(rows.sampling(row)), is_joint_(rows.is_joint) {
    if (is_greedy(sampling_) || !row_.summary.is_valid()) return;
    if (sampling_.top_k > 0) {
      start(Phase::Count);
    } else if (sampling_.top_p < 1 || row_.floor > -INFINITY) {
      is_joint_ |= row_.floor == -INFINITY;  // nothing else cuts, so the two masses are one
      start(Phase::Mass);
    }
  }

  // Before the search, a logit under which no token is kept. `kth_best` is at most the row's k-th
  // best, or minus infinity.
  DRAFTGRAPH_PORTABLE float lower_bound(float kth_best, int vocabulary) const {
    if (phase_ == Phase::Count) return fmaxf(row_.floor, kth_best);
    if (!is_joint_ || !(sampling_.top_p < 1)) return row_.floor;
    // All tokens that are lighter than this weigh under half of what top-p leaves out.
    const float weight =
        (1 - sampling_.top_p) * row_.summary.sum / static_cast<float>(2 * vocabulary);
    return fmaxf(row_.floor, row_.summary.max + sampling_.temperature * logf(weight));
  }

  DRAFTGRAPH_PORTABLE bool done() const { return phase_ == Phase::Done; }
  DRAFTGRAPH_PORTABLE const RowDistribution& result() const { return row_; }

  // False if this pass and all later ones would ignore the logit.
  DRAFTGRAPH_PORTABLE bool may_matter(float logit) const {
    const std::uint32_t lead = (ordered_bits(comparable(logit)) >> shift_) / kBuckets;
    return logit >= row_.floor && (phase_ == Phase::Count ? lead >= prefix_ : lead == prefix_);
  }

  // Calls add(bucket, weight) if the logit is still in question.
  template <typename Add>
  DRAFTGRAPH_PORTABLE void classify(float logit, const Add& add) const {
    const std::uint32_t digits = ordered_bits(comparable(logit)) >> shift_;
    if (digits / kBuckets != prefix_ || logit < row_.floor) return;
    add(static_cast<int>(digits % kBuckets),
        phase_ == Phase::Count
            ? 1
            : softmax_weight(logit, row_.summary.max, inverse_temperature(sampling_)));
  }

  DRAFTGRAPH_PORTABLE void narrow(const Histogram& histogram) {
    if (shift_ == kFirstShift) {
      float total = 0;
      for (const float weight : histogram) total += weight;
      needed_ = phase_ == Phase::Count ? static_cast<float>(sampling_.top_k)
                                       : sampling_.top_p * (is_joint_ ? row_.summary.sum : total);
      if (phase_ == Phase::Mass && !(sampling_.top_p < 1)) {
        row_.summary.sum = total;
        phase_ = Phase::Done;
        return;
      }
    }
    // The highest bucket that brings the weight to what is needed, or else the lowest in use.
    int chosen = 0;
    float through_chosen = above_;
    for (int bucket = kBuckets - 1; bucket >= 0; --bucket) {
      if (!(histogram[bucket] > 0)) continue;
      chosen = bucket;
      above_ = through_chosen;
      through_chosen += histogram[bucket];
      if (through_chosen >= needed_) break;
    }
    prefix_ = prefix_ * kBuckets + chosen;
    shift_ -= 4;
    if (shift_ >= 0) return;
    row_.floor = from_ordered_bits(prefix_);
    if (phase_ == Phase::Count) {
      start(Phase::Mass);
    } else {
      row_.summary.sum = through_chosen;
      phase_ = Phase::Done;
    }
  }

 private:
  enum class Phase : std::uint8_t { Count, Mass, Done };
  static constexpr int kFirstShift = 28;

  DRAFTGRAPH_PORTABLE void start(Phase phase) {
    phase_ = phase;
    prefix_ = 0;
    shift_ = kFirstShift;
    above_ = 0;
  }

  RowDistribution row_;
  SeededSampling sampling_;
  bool is_joint_ = false;
  Phase phase_ = Phase::Done;
  std::uint32_t prefix_ = 0;  // the floor's leading digits
  int shift_ = 0;
  float above_ = 0;  // the weight of the logits above that prefix
  float needed_ = 0;
};

// Over NCCL, each pass is a launch that counts, an all-gather, and this. With no histograms yet, it
// starts the search.
struct SearchStep {
  Normalisation rows;
  FloorSearch* searches = nullptr;
  Shards<FloorSearch::Histogram> histograms;

  DRAFTGRAPH_PORTABLE void operator()(int row) const {
    FloorSearch& search = searches[row];
    if (histograms.ranks == 0) search = {rows, row};
    if (histograms.ranks == 0 || search.done()) return;
    FloorSearch::Histogram whole{};
    for (int rank = 0; rank < histograms.ranks; ++rank) {
      for (int i = 0; i < FloorSearch::kBuckets; ++i) whole[i] += histograms.at(rank, row)[i];
    }
    search.narrow(whole);
    rows.distributions[row] = search.result();
  }
};

struct SearchCount {
  LogitRows logits;
  const FloorSearch* searches = nullptr;
  FloorSearch::Histogram* histograms = nullptr;
};

GpuCode count_on_gpu(const Rank& rank, const SearchCount& count);
// `parts` are those of the normalisation.
GpuCode truncate_on_gpu(const Rank& rank, const Normalisation& rows, Strided<const Summary> parts,
                        const Mailbox& mailbox);

}  // namespace draftgraph::kernels
