#include "engine/acceptance.hpp"

#include <iomanip>
#include <numeric>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

// This goes by a round's first draft, whose fate depends on neither the depth nor the scheduler. A
// working drafter has about half of those kept or more, and a misread one about a tenth.
bool is_mostly_rejected(const EngineStats& stats) {
  constexpr std::uint64_t kFewestTried = 20;
  constexpr std::uint64_t kOneKeptIn = 5;
  return !stats.verified.empty() && stats.verified.front() >= kFewestTried &&
         stats.accepted.front() * kOneKeptIn < stats.verified.front();
}

std::string likely_causes(const DrafterSpec& drafter) {
  if (drafter.method == "ngram") return "Prompt lookup helps only where the text repeats itself";
  const std::string general =
      "it was trained for another target or on other kinds of text; its weights are damaged; the "
      "temperature is very high";
  if (drafter.taps.empty()) return "Likely causes: " + general;
  std::string layers;
  for (const int tap : drafter.taps) layers += concat(layers.empty() ? "" : ", ", tap);
  return concat("Likely causes: it was trained on other layers than ", layers,
                drafter.taps_source == "default" ? ", which are only a default" : "",
                "; its config omits a convention of its trainer's; it stores an embedding that was "
                "never trained; ",
                general,
                ". `draftgraph inspect TARGET --drafter DRAFTER --try` tests the first three");
}

}  // namespace

void judge_acceptance(EngineStats& stats, std::uint64_t request_rounds,
                      const DrafterSpec& drafter) {
  if (request_rounds == 0) return;
  const std::uint64_t kept = std::reduce(stats.accepted.begin(), stats.accepted.end());
  stats.accepted_length = 1 + static_cast<double>(kept) / static_cast<double>(request_rounds);
  if (!is_mostly_rejected(stats)) return;
  stats.warnings.push_back(concat(
      "the accepted length is only ", std::fixed, std::setprecision(2), stats.accepted_length,
      ", so the drafter saves little or nothing. ", likely_causes(drafter)));
}

}  // namespace draftgraph
