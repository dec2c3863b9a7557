// Seeded random plans, checked against the masks' definitions.
#include <map>
#include <set>

#include "attention/attention_plan.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/testing.hpp"
#include "kernels/attention/random_tree.hpp"
#include "kernels/reference/mask.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test {
namespace {

using kernels::Piece;
using kernels::QueryTile;
using kernels::Row;

constexpr int kCapacity = 1 << 16;

struct Problem {
  std::vector<Row> rows;
  int runs = 0;
  std::vector<kernels::Ancestors> ancestors;
  kernels::Mask mask;
  kernels::KvShape kv;
  int group = 1;
  int sms = 1;
  int slack_steps = 0;

  void add_run(const Span& run, int rows_given) {
    for (int offset = 0; offset < rows_given; ++offset) rows.push_back(Row::of(run, offset));
    ++runs;
  }
  bool sees(int row, int key) const {
    std::span<const kernels::Ancestors> tree = ancestors;
    if (!tree.empty()) tree = tree.subspan(row - rows[row].offset);
    return reference::sees(mask, rows[row], tree, key);
  }
};

Problem random_problem(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const auto one_of = [&](std::vector<int> choices) { return choices[random() % choices.size()]; };
  Problem problem{.kv = {one_of({1, 2, 3, 8}), one_of({64, 128, 256})},
                  .group = one_of({1, 2, 4, 7, 40}),
                  .sms = one_of({1, 2, 33, 100, 132, 1 + below(200)})};
  const bool are_trees = below(4) == 0;
  const bool are_prompts = !are_trees && below(4) == 0;
  problem.mask = {are_trees || below(2) == 0, one_of({0, 0, 1, 1 + below(20), 1 + below(900)}),
                  are_trees ? 0 : below(2)};
  for (int slot = 0, runs = 1 + below(are_prompts ? 3 : 12); slot < runs; ++slot) {
    const int rows = 1 + below(are_prompts ? 250 : one_of({1, 8, 8, 64}));
    const int count = below(3) == 0 ? below(rows + 1) : rows;
    problem.add_run({below(6) == 0 ? kPaddingSlot : slot, below(one_of({1, 40, 300, 2500})), count},
                    rows);
    if (are_trees)
      std::ranges::copy(random_tree(rows, random), std::back_inserter(problem.ancestors));
  }
  // As an insert's pass is: it may start and end inside a run.
  if (!are_trees && problem.mask.is_causal && below(2) == 0) {
    const int first = below(static_cast<int>(problem.rows.size()));
    problem.rows.erase(problem.rows.begin(), problem.rows.begin() + first);
    problem.rows.resize(1 + below(static_cast<int>(problem.rows.size())));
  }
  problem.slack_steps = one_of({0, 1, 5});
  return problem;
}

// What the device wrote.
struct Planned {
  kernels::WorkShape shape;
  std::vector<kernels::VisibleKeys> visible;
  std::vector<std::vector<Piece>> blocks;
  std::vector<QueryTile> merges;
};

class WorkList : public BackendTest {
 protected:
  Planned plan(const Problem& problem) {
    if (group_ == nullptr) group_ = make_group(1);
    Rank& rank = *group_->rank(0);
    const auto count = static_cast<int>(problem.rows.size());
    const kernels::RowPlan rows{
        rank.allocate_copy(problem.rows), count, problem.runs, count,
        problem.ancestors.empty() ? Buffer() : rank.allocate_copy(problem.ancestors)};
    const Matrix out =
        Matrix::allocate(rank, DType::BF16, count, problem.group * problem.kv.token_elements());
    kernels::AttentionPlan made;
    run_step(rank, [&](Recorder& recorder) {
      kernels::WorkShape shape = kernels::shape_work(rows, problem.kv, problem.group, problem.sms);
      shape.slack_steps = problem.slack_steps;
      made = kernels::plan_attention(recorder, rows, problem.mask, shape, kCapacity, out);
    });
    Planned planned{made.shape, download_all<kernels::VisibleKeys>(rank, made.visible),
                    std::vector<std::vector<Piece>>(made.shape.blocks),
                    download_all<QueryTile>(rank, made.merges)};
    const auto pieces = download_all<Piece>(rank, made.pieces);
    for (int block = 0; block < made.shape.blocks; ++block) {
      kernels::for_each_piece(pieces.data(), block,
                              [&](const Piece& piece) { planned.blocks[block].push_back(piece); });
    }
    planned.merges.resize(made.shape.blocks);
    planned.merges.erase(std::ranges::find(planned.merges, 0, &QueryTile::count),
                         planned.merges.end());
    return planned;
  }

  std::shared_ptr<RankGroup> group_;
};
DRAFTGRAPH_TEST_ON(WorkList, Backend::CpuModel, Backend::OneGpu);

constexpr int kSeeds = 300;

TEST_P(WorkList, EachRowsVisibleKeysAreThoseOfItsMask) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const Problem problem = random_problem(seed);
    const Planned planned = plan(problem);
    for (int row = 0; row < std::ssize(problem.rows); ++row) {
      const Span& run = problem.rows[row].run;
      for (int first = 0; first < run.start + run.count + 64; first += 61) {
        std::uint64_t expected = 0;
        for (int i = 0; i < 64; ++i) expected |= std::uint64_t{problem.sees(row, first + i)} << i;
        ASSERT_EQ(planned.visible[row].bits_from(first), expected)
            << "seed " << seed << ", row " << row << ", keys from " << first;
      }
    }
  }
}

TEST_P(WorkList, EveryQueryMeetsEveryKeyThatItSeesExactlyOnce) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const Problem problem = random_problem(seed);
    const Planned planned = plan(problem);
    const int queries = static_cast<int>(problem.rows.size()) * problem.group;
    // By KV head and folded query, the ranges of keys that it is given.
    std::vector<std::vector<std::pair<int, int>>> given(std::size_t{1} * problem.kv.heads *
                                                        queries);
    for (const std::vector<Piece>& pieces : planned.blocks) {
      for (const Piece& piece : pieces) {
        const auto [first, count, kv_head, place, splits] = piece.queries;
        ASSERT_LE(count, planned.shape.tile_queries);
        ASSERT_LE(first + count, queries);
        ASSERT_EQ(piece.begin % planned.shape.tile_keys, 0);
        for (int query = first; query < first + count; ++query) {
          const int row = query / problem.group;
          ASSERT_EQ(piece.slot, problem.rows[row].run.slot);
          ASSERT_EQ(piece.fresh,
                    problem.rows[row].index() - std::min(problem.rows[row].offset, row));
          given[kv_head * queries + query].emplace_back(piece.begin, piece.end);
        }
      }
    }
    for (int index = 0; index < std::ssize(given); ++index) {
      const int row = index % queries / problem.group;
      std::vector<std::pair<int, int>>& ranges = given[index];
      ASSERT_EQ(ranges.empty(), problem.rows[row].is_padding()) << "row " << row;
      if (ranges.empty()) continue;
      std::ranges::sort(ranges);
      for (std::size_t i = 1; i < ranges.size(); ++i) {
        ASSERT_EQ(ranges[i].first, ranges[i - 1].second) << "row " << row;
      }
      const kernels::VisibleKeys& visible = planned.visible[row];
      ASSERT_LE(ranges.front().first, visible.begin) << "row " << row;
      ASSERT_GE(ranges.back().second, visible.end) << "row " << row;
    }
  }
}

TEST_P(WorkList, EverySplitItemIsMergedOnceFromPlacesOfItsOwn) {
  int split_items = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const Planned planned = plan(random_problem(seed));
    std::map<std::pair<int, int>, std::vector<QueryTile>> items;  // their pieces, in order
    for (const std::vector<Piece>& pieces : planned.blocks) {
      for (const Piece& piece : pieces)
        items[{piece.queries.kv_head, piece.queries.first}].push_back(piece.queries);
    }
    std::set<int> places;
    for (const QueryTile& merge : planned.merges) {
      const auto item = items.extract({merge.kv_head, merge.first});
      ASSERT_TRUE(item);
      ASSERT_EQ(std::ssize(item.mapped()), merge.splits);
      for (int place = merge.place; const QueryTile& piece : item.mapped()) {
        ASSERT_THAT(piece, testing::FieldsAre(merge.first, merge.count, merge.kv_head, place,
                                              merge.splits));
        ASSERT_LT(place, 2 * planned.shape.blocks);
        ASSERT_TRUE(places.insert(place++).second);
      }
      ++split_items;
    }
    for (const auto& [item, pieces] : items) {
      ASSERT_THAT(pieces, testing::ElementsAre(testing::Field(&QueryTile::splits, 1)));
    }
  }
  EXPECT_GT(split_items, kSeeds);
}

TEST_P(WorkList, WithSlackShortItemsStayWholeAndAreSpreadEvenly) {
  for (const int batch : {17, 32, 50}) {
    Problem problem{.kv = {8, 128}, .group = 4, .sms = 264, .slack_steps = 5};
    for (int slot = 0; slot < batch; ++slot) problem.add_run({slot, 512, 8}, 8);
    const Planned planned = plan(problem);
    EXPECT_THAT(planned.merges, testing::IsEmpty());
    EXPECT_THAT(planned.blocks,
                testing::Each(testing::SizeIs(testing::Le(kernels::ceil_div(batch * 8, 264)))));
  }
}

TEST_P(WorkList, OneLongRequestLeavesNoBlockWithMuchMoreThanItsShare) {
  for (const int batch : {8, 32}) {
    Problem problem{.kv = {8, 128}, .group = 4, .sms = 132};
    for (int slot = 0; slot < batch; ++slot)
      problem.add_run({slot, slot == 2 ? 32'000 : 256, 8}, 8);
    const Planned planned = plan(problem);
    const int all_keys = 8 * (32'008 + (batch - 1) * 264);
    for (const std::vector<Piece>& pieces : planned.blocks) {
      int keys = 0;
      for (const Piece& piece : pieces) keys += piece.end - piece.begin;
      EXPECT_LT(keys, 1.15 * all_keys / problem.sms);
    }
  }
}

}  // namespace
}  // namespace draftgraph::test
