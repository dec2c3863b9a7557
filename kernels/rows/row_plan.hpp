// What each row of a pass stands for. Prompts, chains, blocks, trees and ragged verification differ
// only in what they write here, so no op needs to tell them apart.
#pragma once

#include <bit>

#include "core/portable.hpp"
#include "core/sequence.hpp"

namespace draftgraph::kernels {

// A request's rows in a pass are consecutive, and are called its run.
struct alignas(16) Row {
  Span run;                 // padding has a negative slot
  std::int32_t offset = 0;  // within the run

  DRAFTGRAPH_PORTABLE static Row of(const Span& run, int offset) {
    return run.slot < 0 || offset >= run.count ? Row{} : Row{run, offset};
  }
  DRAFTGRAPH_PORTABLE bool is_padding() const { return run.slot < 0; }
  // Where its K and V go in its slot. Outside a tree, that is also its position.
  DRAFTGRAPH_PORTABLE int index() const { return run.start + offset; }
};

// In a tree, bit i is set if row i of the run is this row or an ancestor. Parents come first.
using Ancestors = std::uint64_t;

// The rows are in device memory, so one graph serves any requests. The host knows only bounds.
struct RowPlan {
  Buffer rows;          // a Row for each
  int count = 0;        // padding included
  int runs = 0;         // at most
  int longest_run = 0;  // at most
  Buffer ancestors;     // Ancestors for each row; empty unless the runs are trees
  // Then one run may have nearly all the rows, however many runs there can be.
  bool has_prompts = false;

  // A causal pass may be cut anywhere, if its slices run in order. Others only between runs.
  RowPlan slice(int first, int rows_in_slice) const {
    const auto part = [&](const Buffer& all, std::size_t each) {
      return all.empty() ? all : all.slice(first * each, rows_in_slice * each);
    };
    return {part(rows, sizeof(Row)),
            rows_in_slice,
            std::min(runs, rows_in_slice),
            std::min(longest_run, rows_in_slice),
            part(ancestors, sizeof(Ancestors)),
            has_prompts};
  }
};

// A RowPlan as a kernel argument.
struct RowPlaces {
  const Row* rows = nullptr;
  const Ancestors* ancestors = nullptr;

  static RowPlaces declare(Launch& launch, const RowPlan& plan) {
    return {launch.reads<Row>(plan.rows), launch.reads<Ancestors>(plan.ancestors)};
  }

  DRAFTGRAPH_PORTABLE static int depth_of(Ancestors bits) {
#ifdef __CUDA_ARCH__
    return __popcll(bits) - 1;
#else
    return std::popcount(bits) - 1;
#endif
  }
  DRAFTGRAPH_PORTABLE int position(int row) const {
    return rows[row].run.start +
           (ancestors != nullptr ? depth_of(ancestors[row]) : rows[row].offset);
  }
};

}  // namespace draftgraph::kernels
