#include "sampling/lookup.hpp"

#include "core/for_each.hpp"
#include "core/phases.hpp"

namespace draftgraph::kernels {
namespace {

Texts declare_texts(Launch& launch, const CacheGroup& texts, AccessMode mode) {
  return {KvPages::declare(launch, texts, mode), static_cast<int>(size_of(texts.dtype()))};
}

}  // namespace

void store_tokens(Recorder& recorder, const CacheGroup& texts, const TokenRows& rows) {
  Launch launch{.name = "store_tokens"};
  const TokenStore store{declare_texts(launch, texts, AccessMode::Write),
                         RowPlaces::declare(launch, rows.plan),
                         launch.reads<std::int32_t>(rows.tokens)};
  launch_for_each(recorder, launch, store, rows.plan.count);
}

void look_up(Recorder& recorder, const CacheGroup& texts, const ShardedLogits& logits) {
  using Match = TextSearch::Match;
  const ScratchScope scope(recorder.rank());
  const Buffer matches = recorder.scratch(sizeof(Match) * TextSearch::kSearchers * logits.batch());
  const Buffer guesses = recorder.scratch(sizeof(std::int32_t) * logits.values.rows);
  Launch launch{.name = "look_up"};
  const TextSearch search{declare_texts(launch, texts, AccessMode::Read),
                          launch.reads<Sequence>(logits.sequences),
                          logits.rows_each,
                          {launch.writes<Match>(matches), TextSearch::kSearchers},
                          launch.writes<std::int32_t>(guesses)};
  launch_in_phases(recorder, launch, search, logits.batch());

  Launch mark{.name = "look_up.logits"};
  const CertainLogits certain{mark.reads<std::int32_t>(guesses),
                              LogitRows::declare(mark, logits, AccessMode::Write)};
  launch_for_cells(recorder, mark, certain, logits.values.rows, logits.values.columns);
}

}  // namespace draftgraph::kernels
