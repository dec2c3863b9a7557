#include "engine/slot_histories.hpp"

#include <bit>
#include <unordered_map>

#include "core/words.hpp"

namespace draftgraph {

SlotHistories::SlotHistories(Rank& rank, int slots, Range tokens)
    : histories_{rank.allocate(slots * sizeof(kernels::Penalties)),
                 Matrix::allocate(rank, DType::I32, slots, tokens.count), tokens.first} {
  rank.prime([&](Recorder& recorder) { kernels::clear_counts(recorder, histories_.counts); });
}

void SlotHistories::restate(Recorder& recorder, const Transcript& transcript, int slot) const {
  const kernels::Penalties penalties = transcript.penalties();
  if (penalties.are_off()) return;
  std::unordered_map<std::int32_t, kernels::TokenCount> counts;
  const std::vector<std::int32_t>& prompt = transcript.request().prompt;
  for (const std::int32_t token : prompt) counts[token] = kernels::kInPrompt;
  for (const std::int32_t token : std::span(transcript.context()).subspan(prompt.size()))
    ++counts[token];
  if (transcript.has_output()) ++counts[transcript.sequence(slot).anchor];

  std::vector<kernels::WordChange> changes;
  for (const auto& [token, count] : counts) {
    const int column = token - histories_.first_token;
    if (column >= 0 && column < histories_.counts.columns)
      changes.push_back({column, std::bit_cast<std::int32_t>(count)});
  }
  const Matrix row = histories_.counts.slice_rows(slot, 1);
  kernels::clear_counts(recorder, row);
  kernels::change_words(recorder, row.buffer, changes);
  kernels::write_words(recorder,
                       histories_.penalties.slice(slot * sizeof(penalties), sizeof(penalties)),
                       std::as_bytes(std::span(&penalties, 1)));
}

}  // namespace draftgraph
