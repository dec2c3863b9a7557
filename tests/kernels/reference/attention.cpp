#include "kernels/reference/attention.hpp"

#include <numeric>

#include "kernels/reference/dense.hpp"
#include "kernels/reference/mask.hpp"
#include "kernels/reference/paged_kv.hpp"

namespace draftgraph::test::reference {
namespace {

// The queries of some of a run's rows that share a KV head.
struct QueryBlock {
  Span run;
  int first_row = 0;  // of the run
  int begin = 0;
  int end = 0;
  int kv_head = 0;
};

// One query's softmax, before the division.
struct Softmax {
  Bounded total;
  double weight_error = 0;  // relative, in fp32
  double rounding = 0;      // relative, on the way to the tensor cores
};

double length(std::span<const double> vector) {
  return std::sqrt(std::transform_reduce(vector.begin(), vector.end(), vector.begin(), 0.0));
}

// Turns a query's products with the keys that it sees into weights.
Softmax weigh(std::span<double> scores, double score_error, double scale, DType dtype) {
  const auto [lowest, highest] = std::ranges::minmax(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp((score - highest) * scale);
  // The scale is good to a few ulps, and so is each exponential of the online softmax.
  const double range = (highest - lowest) * scale;
  const double error = score_error * scale + (4 * range + 8) * kUlp;
  // The best key's weight is 1, which needs no rounding, so equal scores need none at all.
  return {{total, error * total + summation_error(static_cast<int>(scores.size()), total)},
          error,
          std::min(spacing(dtype, 1) / 2, range + error)};
}

struct Attention {
  HostMatrix queries;
  HostMatrix keys;
  HostMatrix values;
  BlockTables blocks;
  int size;
  kernels::Mask mask;
  std::vector<kernels::Ancestors> ancestors;

  // The keys that each of a block's rows sees.
  std::vector<std::vector<int>> list_keys(const QueryBlock& block) const {
    std::span<const kernels::Ancestors> tree = ancestors;
    if (!tree.empty()) tree = tree.subspan(block.first_row);
    std::vector<std::vector<int>> seen(block.end - block.begin);
    for (int offset = block.begin; offset < block.end; ++offset) {
      for (int key = 0; key < block.run.start + block.run.count; ++key) {
        if (sees(mask, {block.run, offset}, tree, key)) seen[offset - block.begin].push_back(key);
      }
    }
    return seen;
  }

  void attend(const QueryBlock& block, Rows& out) const {
    const int group = queries.columns / keys.columns;
    const auto offset_of = [&](int query) { return block.begin + query / group; };
    const auto column_of = [&](int query) {
      return (block.kv_head * group + query % group) * size;
    };
    Dense<double> q((block.end - block.begin) * group, size);
    for (int i = 0; i < q.rows; ++i)
      queries.read(block.first_row + offset_of(i), column_of(i), q[i]);

    const std::vector<std::vector<int>> seen_by_row = list_keys(block);
    int first_key = block.run.start + block.run.count;
    int end_key = 0;
    for (const std::vector<int>& seen : seen_by_row) {
      if (seen.empty()) continue;
      first_key = std::min(first_key, seen.front());
      end_key = std::max(end_key, seen.back() + 1);
    }
    if (end_key == 0) return;
    Dense<double> k(end_key - first_key, size);
    Dense<double> v(size, k.rows);  // transposed
    std::vector<double> value(size);
    double longest_key = 0;
    for (int key = 0; key < k.rows; ++key) {
      const int row = blocks.row(block.run.slot, first_key + key);
      keys.read(row, block.kv_head * size, k[key]);
      values.read(row, block.kv_head * size, value);
      for (int i = 0; i < size; ++i) v[i][key] = value[i];
      longest_key = std::max(longest_key, length(k[key]));
    }

    Dense<double> weights = times_transposed(q, k);
    Dense<float> weight_sizes(q.rows, k.rows);
    // A subnormal weight is rounded as coarsely as the smallest normal one.
    const double smallest = keys.dtype == DType::F16 ? 0x1p-14 : FLT_MIN;
    std::vector<Softmax> softmaxes(q.rows);
    for (int i = 0; i < q.rows; ++i) {
      const std::vector<int>& seen = seen_by_row[i / group];
      std::vector<double> scores(seen.size());
      std::ranges::transform(seen, scores.begin(),
                             [&](int key) { return weights[i][key - first_key]; });
      std::ranges::fill(weights[i], 0);
      if (seen.empty()) continue;
      softmaxes[i] = weigh(scores, summation_error(size, length(q[i]) * longest_key),
                           1 / std::sqrt(size), keys.dtype);
      for (std::size_t j = 0; j < seen.size(); ++j) {
        weights[i][seen[j] - first_key] = scores[j];
        weight_sizes[i][seen[j] - first_key] = static_cast<float>(std::max(scores[j], smallest));
      }
    }
    Dense<float> value_sizes = magnitudes(v);
    Dense<double> sums = times_transposed(weights, v);
    Dense<float> sizes = times_transposed(weight_sizes, value_sizes);
    Dense<float> energies =
        times_transposed(squares(std::move(weight_sizes)), squares(std::move(value_sizes)));
    for (int i = 0; i < q.rows; ++i) {
      const auto seen = static_cast<int>(seen_by_row[i / group].size());
      const Softmax& softmax = softmaxes[i];
      for (int j = 0; j < size && seen > 0; ++j) {
        // Weights round independently, so four root-sum-squares are seven standard deviations.
        const double error =
            softmax.rounding * std::min(sizes[i][j], 4 * std::sqrt(energies[i][j])) +
            softmax.weight_error * sizes[i][j] + summation_error(seen, sizes[i][j]);
        out[block.first_row + offset_of(i)][column_of(i) + j] =
            Bounded(sums[i][j], error) * reciprocal(softmax.total);
      }
    }
  }
};

}  // namespace

void attend(Reference& reference, const Matrix& queries, const kernels::CacheGroup& kv,
            const AttentionPlan& plan) {
  constexpr int kBlockRows = 64;
  const Matrix& out = plan.out;
  const Attention attention{reference.read(queries),
                            reference.read(tokens_of(kv, 0)),
                            reference.read(tokens_of(kv, 1)),
                            {reference.read(kv.block_table), kv},
                            kv.shape.head_size,
                            plan.mask,
                            reference.read<kernels::Ancestors>(plan.rows.ancestors)};
  const auto planned = reference.read<kernels::Row>(plan.rows.rows);
  std::vector<QueryBlock> blocks;
  double multiplications = 0;
  for (int row = 0; row < plan.rows.count; ++row) {
    const auto [run, offset] = planned[row];
    if (run.slot < 0) continue;
    multiplications += 2.0 * (run.start + run.count) * queries.columns;
    if (row > 0 && offset % kBlockRows != 0) continue;
    const int end = std::min(
        {offset - offset % kBlockRows + kBlockRows, run.count, offset + plan.rows.count - row});
    for (int head = 0; head < kv.shape.heads; ++head)
      blocks.push_back({run, row - offset, offset, end, head});
  }
  Rows& rows = reference.expected(out) = Rows(out.rows, Row(out.columns));
  in_parallel(static_cast<int>(blocks.size()), multiplications,
              [&](int index) { attention.attend(blocks[index], rows); });
}

}  // namespace draftgraph::test::reference
