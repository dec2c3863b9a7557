#include "kernels/reference/product.hpp"

#include <numbers>

#include "kernels/reference/linear.hpp"
#include "kernels/reference/mask.hpp"
#include "kernels/reference/paged_kv.hpp"

namespace draftgraph::test::reference {
namespace {

Rows with_bias(const Reference& reference, const kernels::Product& product, Rows sums) {
  const auto bias = reference.read<float>(product.bias);
  for (Row& row : sums) {
    for (std::size_t i = 0; i < bias.size(); ++i) row[i] = row[i] + bias[i];
  }
  return sums;
}

Rows linear(const Reference& reference, const kernels::Product& product) {
  return with_bias(reference, product, sums_of(reference, product));
}

Rows sum_across_ranks(const Reference& reference, const Rows& mine) {
  std::vector<Rows> shares = reference.all_gather(mine);
  Rows& sums = shares.front();
  for (const Rows& share : std::span(shares).subspan(1)) {
    for (std::size_t row = 0; row < sums.size(); ++row)
      std::ranges::transform(sums[row], share[row], sums[row].begin(), std::plus());
  }
  return std::move(sums);
}

void update_stream(Reference& reference, const Rows& sums, const kernels::ResidualUpdate& update,
                   kernels::ResidualStream& stream) {
  const auto gain = reference.read<float>(update.next_norm.gain);
  Rows& residual = reference.expected_so_far(stream.sums);
  for (std::size_t row = 0; row < sums.size(); ++row) {
    Row& values = residual[row];
    Row scaled(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = update.accumulate ? values[i] + sums[row][i] : sums[row][i];
      scaled[i] = values[i] * gain[i];
    }
    Row tiles;
    for (std::span<const Bounded> rest = values; !rest.empty();) {
      const auto tile = rest.first(std::min<std::size_t>(kernels::kTileColumns, rest.size()));
      tiles.push_back(sum_of_squares(tile));
      rest = rest.subspan(tile.size());
    }
    reference.expected(stream.normed.values)[row] = std::move(scaled);
    reference.expected(stream.normed.squares)[row] = std::move(tiles);
  }
  if (!update.tap.empty()) reference.expected(update.tap) = residual;
  stream.normed.gain_peak = update.next_norm.peak;
  stream.normed.epsilon = update.next_norm.epsilon;
}

// The norm and RoPE of one position's Q or K heads.
class HeadRotation {
 public:
  HeadRotation(const kernels::QkvOutputs& outputs, const std::vector<float>& frequencies,
               int position)
      : size_(outputs.kv.shape.head_size), epsilon_(outputs.epsilon) {
    // The hardware's sine is good to 2^-21, once its argument has been reduced and rounded.
    constexpr double kSineError = 0x1p-20;
    for (const float frequency : frequencies) {
      // Models define the angle as this fp32 product, so its rounding is no error.
      const double angle = static_cast<float>(position) * frequency;
      sines_.push_back(Bounded(std::sin(angle), kSineError) * outputs.magnitude);
      cosines_.push_back(Bounded(std::cos(angle), kSineError) * outputs.magnitude);
    }
  }

  // Without a gain there is no norm.
  Row apply(Row heads, std::span<const float> gain) const {
    for (std::size_t first = 0; first < heads.size(); first += size_) {
      const std::span head = std::span(heads).subspan(first, size_);
      const Bounded scale = inverse_rms(sum_of_squares(head), size_, epsilon_);
      for (std::size_t i = 0; i < gain.size(); ++i) head[i] = head[i] * scale * gain[i];
      for (int low = 0, high = size_ / 2; high < size_; ++low, ++high) {
        const Bounded x = head[low];
        const Bounded y = head[high];
        head[low] = x * cosines_[low] - y * sines_[low];
        head[high] = y * cosines_[low] + x * sines_[low];
      }
    }
    return heads;
  }

 private:
  int size_;
  float epsilon_;
  Row sines_;
  Row cosines_;
};

}  // namespace

void project_logits(Reference& reference, const kernels::Product& product, const Matrix& logits) {
  reference.expected(logits) = linear(reference, product);
}

void project_plain(Reference& reference, const kernels::Product& product, const Matrix& out) {
  project_logits(reference, product, out);
}

void project_swiglu(Reference& reference, const kernels::Product& product, const Matrix& out) {
  for (Row& row : reference.expected(out) = linear(reference, product)) {
    for (std::size_t i = 0; i < row.size(); i += 2)
      row[i / 2] = row[i] * sigmoid(row[i]) * row[i + 1];
    row.resize(row.size() / 2);
  }
}

// (1 + tanh(y)) / 2 is sigmoid(2 y).
void project_gelu(Reference& reference, const kernels::Product& product, const Matrix& out) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  for (Row& row : reference.expected(out) = linear(reference, product)) {
    for (Bounded& x : row) x = x * sigmoid(slope * (x + 0.044715 * x * x * x));
  }
}

void project_qkv(Reference& reference, const kernels::Product& product,
                 const kernels::QkvOutputs& outputs) {
  const Rows sums = linear(reference, product);
  const auto planned = reference.read<kernels::Row>(outputs.rows.rows);
  const auto ancestors = reference.read<kernels::Ancestors>(outputs.rows.ancestors);
  const auto frequencies = reference.read<float>(outputs.frequencies);
  const auto query_gain = reference.read<float>(outputs.query_gain);
  const auto key_gains = reference.read<float>(outputs.key_gains);
  const std::size_t gains_each = key_gains.empty() ? 0 : outputs.kv.shape.head_size;
  const BlockTables blocks{reference.read(outputs.kv.block_table), outputs.kv};
  const int width = outputs.kv.shape.token_elements();
  for (int row = 0; row < outputs.rows.count; ++row) {
    const auto [run, offset] = planned[row];
    if (run.slot < 0) continue;
    const int index = run.start + offset;
    const std::span tree = std::span(ancestors).subspan(ancestors.empty() ? 0 : row - offset);
    const HeadRotation rotation(outputs, frequencies, position_of(run, tree, index));
    auto next = sums[row].begin();
    const auto take = [&](int count) {
      next += count;
      return Row(next - count, next);
    };
    if (!outputs.queries.empty()) {
      reference.expected(outputs.queries)[row] =
          rotation.apply(take(outputs.queries.columns), query_gain);
    }
    for (int i = 0; next != sums[row].end(); ++i) {
      const auto stored = [&](int plane) -> Row& {
        return reference.expected(tokens_of(outputs.kv, plane))[blocks.row(run.slot, index)];
      };
      stored(2 * i) =
          rotation.apply(take(width), std::span(key_gains).subspan(i * gains_each, gains_each));
      stored(2 * i + 1) = take(width);
    }
  }
}

void project_residual(Reference& reference, const kernels::Product& product,
                      const kernels::ResidualUpdate& update, kernels::ResidualStream& stream) {
  Rows sums = sum_across_ranks(reference, sums_of(reference, product));
  update_stream(reference, with_bias(reference, product, std::move(sums)), update, stream);
}

void embed(Reference& reference, const Buffer& tokens, const Matrix& table, int first_token,
           const kernels::ResidualUpdate& update, kernels::ResidualStream& stream) {
  const HostMatrix shard = reference.read(table);
  Rows mine;
  for (const int token : reference.read<std::int32_t>(tokens)) {
    const int row = token - first_token;
    mine.push_back(row >= 0 && row < shard.rows ? exactly(shard.row(row)) : Row(shard.columns));
  }
  update_stream(reference, sum_across_ranks(reference, mine), update, stream);
}

}  // namespace draftgraph::test::reference
