#include "kernels/reference/attention.hpp"

#include <numeric>

#include "kernels/reference/dense.hpp"
#include "kernels/reference/paged_kv.hpp"

namespace draftgraph::test::reference {
namespace {

// The queries of some of a span's rows that share a KV head.
struct QueryBlock {
  Span span;
  int first_row = 0;  // of the span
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
  HostMatrix pool;
  BlockTables blocks;
  int layer;
  int size;
  kernels::Visibility visibility;

  int first_key() const { return visibility == kernels::Visibility::CausalFromSecond ? 1 : 0; }
  int key_count(const Span& span, int offset) const {
    const bool sees_all = visibility == kernels::Visibility::WholeSpan;
    return span.start + (sees_all ? span.count : offset + 1) - first_key();
  }

  void attend(const QueryBlock& block, Rows& out) const {
    const int group = queries.columns / pool.columns;
    const auto offset_of = [&](int query) { return block.begin + query / group; };
    const auto column_of = [&](int query) {
      return (block.kv_head * group + query % group) * size;
    };
    Dense<double> q((block.end - block.begin) * group, size);
    for (int i = 0; i < q.rows; ++i)
      queries.read(block.first_row + offset_of(i), column_of(i), q[i]);

    Dense<double> k(key_count(block.span, block.end - 1), size);
    Dense<double> v(size, k.rows);  // transposed
    std::vector<double> value(size);
    double longest_key = 0;
    for (int key = 0; key < k.rows; ++key) {
      const int position = first_key() + key;
      pool.read(blocks.key_row(block.span.slot, position, layer), block.kv_head * size, k[key]);
      pool.read(blocks.value_row(block.span.slot, position, layer), block.kv_head * size, value);
      for (int i = 0; i < size; ++i) v[i][key] = value[i];
      longest_key = std::max(longest_key, length(k[key]));
    }

    Dense<double> weights = times_transposed(q, k);
    Dense<float> weight_sizes(q.rows, k.rows);
    // A subnormal weight is rounded as coarsely as the smallest normal one.
    const double smallest = pool.dtype == DType::F16 ? 0x1p-14 : FLT_MIN;
    std::vector<Softmax> softmaxes(q.rows);
    for (int i = 0; i < q.rows; ++i) {
      const int seen = key_count(block.span, offset_of(i));
      std::ranges::fill(weights[i].subspan(seen), 0);
      if (seen == 0) continue;
      softmaxes[i] =
          weigh(weights[i].first(seen), summation_error(size, length(q[i]) * longest_key),
                1 / std::sqrt(size), pool.dtype);
      for (int key = 0; key < seen; ++key)
        weight_sizes[i][key] = static_cast<float>(std::max(weights[i][key], smallest));
    }

    Dense<float> value_sizes = magnitudes(v);
    Dense<double> sums = times_transposed(weights, v);
    Dense<float> sizes = times_transposed(weight_sizes, value_sizes);
    Dense<float> energies =
        times_transposed(squares(std::move(weight_sizes)), squares(std::move(value_sizes)));
    for (int i = 0; i < q.rows; ++i) {
      const int seen = key_count(block.span, offset_of(i));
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

void attend(Reference& reference, const Matrix& queries, const kernels::PagedKv& kv, int layer,
            const RowLayout& layout, kernels::Visibility visibility, const Matrix& out,
            const Buffer& first_rows) {
  constexpr int kBlockRows = 64;
  const Attention attention{reference.read(queries),
                            reference.read(pool_of(kv, queries.dtype)),
                            {reference.read(kv.block_tables), kv.shape.layers},
                            layer,
                            kv.shape.head_size,
                            visibility};
  const auto spans = reference.read<Span>(layout.spans);
  const auto firsts = reference.read<std::int32_t>(first_rows);
  std::vector<QueryBlock> blocks;
  double multiplications = 0;
  for (int sequence = 0; sequence < layout.sequences; ++sequence) {
    const Span span = spans[sequence];
    if (span.slot < 0) continue;
    const int first_row = firsts.empty() ? sequence * layout.rows_each : firsts[sequence];
    for (int begin = 0; begin < span.count; begin += kBlockRows) {
      for (int head = 0; head < kv.shape.heads; ++head)
        blocks.push_back({span, first_row, begin, std::min(begin + kBlockRows, span.count), head});
    }
    multiplications += 2.0 * span.count * (span.start + span.count) * queries.columns;
  }
  Rows& rows = reference.expected(out) = Rows(out.rows, Row(out.columns));
  in_parallel(static_cast<int>(blocks.size()), multiplications,
              [&](int index) { attention.attend(blocks[index], rows); });
}

}  // namespace draftgraph::test::reference
