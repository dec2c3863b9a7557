#include "bench/exchanges.hpp"

#include "common/limits.hpp"
#include "exchange/call_check.hpp"
#include "sampling/select.hpp"

namespace draftgraph::bench {

Exchanges count_exchanges(const ModelShape& shape, int batch) {
  Exchanges exchanges;
  const auto add = [&](int count, std::size_t bytes_a_sequence) {
    exchanges.count += count;
    exchanges.bytes += static_cast<std::int64_t>(bytes_a_sequence) * batch * count;
  };
  const std::size_t row_bytes = sizeof(float) * shape.hidden;
  add(1, row_bytes * (shape.drafts + 1));                     // the inserted rows
  add(1 + 2 * shape.draft_layers, row_bytes * shape.drafts);  // the embedding, attention and MLPs
  add(shape.drafts, sizeof(kernels::Summary));                // each position's draw
  exchanges.count += 2;  // the insert and the draft each compare their sizes first
  exchanges.bytes += 2 * sizeof(kernels::Vote) * kernels::CallBallot::kRows;
  return exchanges;
}

Times time_all_reduce(RankGroup& group, const ModelShape& shape, int batch, int replays) {
  constexpr int kLaunches = 32;
  expect_within("the batch", batch, 1, kMaxBatch);
  expect_within("the drafts of the shape", shape.drafts, 1, kMaxDrafts);
  const int rows = batch * shape.drafts;
  Times first;
  group.run([&](Rank& rank) {
    const kernels::Workspace workspace(rank, rows, shape.hidden);
    // Zeros, since any other value would grow with every sum.
    const Matrix values = Matrix::allocate(rank, DType::F32, rows, shape.hidden);
    const Step sums = [&](Recorder& recorder) {
      for (int i = 0; i < kLaunches; ++i) kernels::all_reduce(recorder, workspace, values);
    };
    const Times times = time_graph(rank, sums, replays);
    rank.check_status();
    if (rank.index() == 0) first = times;
  });
  for (double& time : first) time /= kLaunches;
  return first;
}

}  // namespace draftgraph::bench
