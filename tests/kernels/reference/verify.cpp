#include "kernels/reference/verify.hpp"

#include <array>

#include "kernels/reference/sampling.hpp"

namespace draftgraph::test::reference {
namespace {

std::vector<double> cut_below(std::vector<double> logits, double floor) {
  std::ranges::replace_if(logits, [&](double logit) { return logit < floor; }, kLeftOut);
  return logits;
}

// The lowest logit that top-k and then top-p keep. Rounding may move top-p's by a token or two.
Bounded find_floor(std::vector<double> logits, const SeededSampling& sampling) {
  if (is_argmax(sampling)) return kLeftOut;
  double floor = kLeftOut;
  if (sampling.top_k > 0) floor = logits[best_tokens(logits, sampling.top_k).back()];
  if (sampling.top_p >= 1) return floor;
  std::erase_if(logits, [&](double logit) { return logit < floor; });
  std::ranges::sort(logits, std::greater());
  const Row chances = softmax(logits, sampling).chances;
  Sum mass;
  double highest = logits.back();
  for (std::size_t i = 0; i < logits.size(); ++i) {
    mass.add(chances[i]);
    const Bounded excess = mass.total() - sampling.top_p;
    if (excess.value >= -excess.error) highest = std::max(highest, logits[i]);
    if (excess.value >= excess.error) return between(logits[i], highest);
  }
  return between(logits.back(), highest);
}

// The q that the device reported, over the whole vocabulary.
class DraftChances {
 public:
  DraftChances(const Reference& reference, const Proposal& proposal, int vocabulary)
      : values_(reference, proposal.probabilities),
        top_ids_(reference.read(proposal.top_ids)),
        vocabulary_(vocabulary) {}

  std::vector<double> row(int row) const {
    std::vector<double> values = values_.row(row);
    if (top_ids_.rows == 0) return values;
    std::vector<double> dense(vocabulary_);
    for (int i = 0; i < top_ids_.columns; ++i)
      dense.at(static_cast<int>(top_ids_.at(row, i))) = values[i];
    return dense;
  }

 private:
  WholeRows values_;
  HostMatrix top_ids_;
  int vocabulary_;
};

}  // namespace

void verify(Reference& reference, const kernels::ShardedLogits& target, const Proposal& proposal,
            const Judgement& out) {
  const WholeRows logits(reference, target.values);
  const DraftChances draft_chances(reference, proposal, target.vocabulary);
  const auto sequences = reference.read<Sequence>(target.sequences);
  const HostMatrix drafts = reference.read(proposal.tokens);
  const HostMatrix floors = reference.read(out.floors);
  const HostMatrix verdicts = reference.read(out.verdicts);
  for (int index = 0; index < target.batch(); ++index) {
    const Sequence& sequence = sequences[index];
    Row& verdict = reference.expected(out.verdicts)[index];
    for (int offset = 0; offset < target.rows_each; ++offset) {
      const int row = index * target.rows_each + offset;
      const std::vector<double> scores = logits.row(row);
      auto [p, normaliser] = softmax(cut_below(scores, floors.at(row, 0)), sequence.sampling);
      reference.expected(out.floors)[row] = {find_floor(scores, sequence.sampling)};
      reference.expected(out.normalisers)[row] = {normaliser};
      if (!verdict.empty()) continue;
      if (offset < drafts.columns) {
        const std::vector<double> q = draft_chances.row(index * drafts.columns + offset);
        const auto draft = static_cast<int>(drafts.at(index, offset));
        const Bounded margin =
            p.at(draft) -
            Draws{sequence, offset, kernels::Purpose::Acceptance}.uniform() * q[draft];
        const bool is_close = std::abs(margin.value) <= margin.error;
        if (is_close ? offset < verdicts.at(index, 0) : margin.value > 0) continue;
        std::ranges::transform(p, q, p.begin(), std::minus());
      }
      const Draws next{sequence, offset, kernels::Purpose::NextToken};
      const std::array fields{offset, next.token(p, verdicts.at(index, 1)),
                              static_cast<int>(DraftFault::None)};
      verdict.assign(fields.begin(), fields.end());
    }
  }
}

}  // namespace draftgraph::test::reference
