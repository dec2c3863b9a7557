#include "engine/graph_sizes.hpp"

#include <algorithm>
#include <bit>

#include "common/slices.hpp"

namespace draftgraph {
namespace {

// Spaced so that on an H100 each one's round takes about a tenth longer than the last. They fill
// the kernels' groups of rows.
Buckets batch_sizes(int max_batch) {
  std::vector<int> sizes{1, 2, 4, 6, 8, 10, 12, 16, 18, 24, 32, 36, 42, 48, 54, 64};
  // From there on, eight to each doubling.
  while (sizes.back() < max_batch)
    sizes.push_back(sizes.back() + static_cast<int>(std::bit_floor<unsigned>(sizes.back()) / 8));
  std::erase_if(sizes, [&](int size) { return size > max_batch; });
  sizes.push_back(max_batch);
  return Buckets(sizes);
}

// Large passes are bound by arithmetic, so their padding costs time, and their sizes lie closer
// than doubling.
std::vector<int> pass_sizes(int longest) {
  std::vector<int> sizes{8};
  while (sizes.back() < longest) {
    const int widest_step = sizes.back() < 1024 ? 128 : 256;
    sizes.push_back(sizes.back() + std::min(sizes.back(), widest_step));
  }
  return sizes;
}

// None is past `most`, since each row takes a vocabulary's worth of scratch.
Buckets scored_sizes(int most) {
  std::vector<int> sizes = pass_sizes(most);
  sizes.back() = most;
  sizes.push_back(1);
  return Buckets(sizes);
}

// A chunk takes one of a job's places.
int most_round_rows_beside_prompts(const EngineOptions& options, int drafts) {
  return (largest_round(options, drafts) - 1) * (drafts + 1);
}

int longest_pass(const EngineOptions& options, int drafts) {
  const int round_rows = most_round_rows_beside_prompts(options, drafts);
  const int room = room_for_prompts(options.prefill_tokens, round_rows);
  const int all_contexts = options.max_batch * std::min(options.max_context, room);
  return round_rows + std::min(room, all_contexts);
}

// Those of whole batches, with more between the small ones.
Buckets ragged_sizes(const Buckets& batches, int rows_each) {
  std::vector<int> sizes;
  for (const int batch : batches.sizes()) sizes.push_back(batch * rows_each);
  const int most = sizes.back();
  for (int rows = 16; rows <= std::min(64, most); rows += 8) sizes.push_back(rows);
  return Buckets(sizes);
}

}  // namespace

int largest_round(const EngineOptions& options, int drafts) {
  return std::min(options.max_batch, most_in_slice(drafts + 1));
}

// A full pass then has no padding, unless the round is so large that prompts would starve.
int room_for_prompts(int prefill_tokens, int round_rows) {
  return std::max(prefill_tokens - round_rows, (prefill_tokens + 1) / 2);
}

GraphSizes::GraphSizes(const EngineOptions& options, int drafts)
    : batches_(batch_sizes(largest_round(options, drafts))),
      passes_(pass_sizes(longest_pass(options, drafts))),
      scored_rows_(scored_sizes(most_round_rows_beside_prompts(options, drafts) + 1)),
      ragged_rows_(ragged_sizes(batches_, drafts + 1)),
      rows_each_(drafts + 1),
      is_ragged_(options.schedule_drafts) {}

std::vector<int> GraphSizes::round_rows(int batch) const {
  constexpr int kSteps = 8;
  constexpr int kFewestRows = 16;  // fewer take as long
  std::vector<int> sizes;
  for (int step = is_ragged_ ? 1 : kSteps; step <= kSteps; ++step) {
    const int share = std::max({batch, kFewestRows, all_rows(batch) * step / kSteps});
    const int rows = ragged_rows_.fit(std::min(share, all_rows(batch)));
    if (sizes.empty() || rows > sizes.back()) sizes.push_back(rows);
  }
  return sizes;
}

int GraphSizes::max_rows() const noexcept {
  return std::max(passes_.sizes().back(), all_rows(batches_.sizes().back()));
}

}  // namespace draftgraph
