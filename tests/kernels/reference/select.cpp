#include "kernels/reference/select.hpp"

#include "kernels/reference/linear.hpp"
#include "kernels/reference/sampling.hpp"

namespace draftgraph::test::reference {
namespace {

// W1's row for the token before each draft.
Dense<double> previous_latents(const Reference& reference, const Matrix& markov_w1,
                               const std::vector<int>& anchors, const Matrix& tokens) {
  const HostMatrix w1 = reference.read(markov_w1);
  const HostMatrix drafts = reference.read(tokens);
  Dense<double> latents(drafts.rows * drafts.columns, w1.columns);
  for (int row = 0; row < latents.rows && w1.rows > 0; ++row) {
    const int index = row / drafts.columns;
    const int position = row % drafts.columns;
    const int token =
        position == 0 ? anchors[index] : static_cast<int>(drafts.at(index, position - 1));
    w1.read(std::clamp(token, 0, w1.rows - 1), 0, latents[row]);
  }
  return latents;
}

void add_markov_bias(Reference& reference, const kernels::DraftLogits& logits,
                     const Matrix& anchors, const Matrix& tokens) {
  const HostMatrix column = reference.read(anchors);
  std::vector<int> firsts(column.rows);
  for (int i = 0; i < column.rows; ++i) firsts[i] = static_cast<int>(column.at(i, 0));
  const Matrix& values = logits.base.values;
  Rows& sums = reference.expected(values) =
      multiply(previous_latents(reference, logits.markov_w1, firsts, tokens),
               reference.read(logits.markov_w2));
  for (int row = 0; row < values.rows; ++row) {
    std::ranges::transform(sums[row], reference.before(values).row(row), sums[row].begin(),
                           std::plus());
  }
}

}  // namespace

void select_chain(Reference& reference, const kernels::DraftLogits& logits, const Matrix& anchors,
                  const Proposal& proposal) {
  const kernels::ShardedLogits& base = logits.base;
  if (!logits.markov_w2.empty()) add_markov_bias(reference, logits, anchors, proposal.tokens);
  const WholeRows biased(reference, base.values);
  const HostMatrix drafts = reference.read(proposal.tokens);
  const auto sequences = reference.read<Sequence>(base.sequences);
  const bool is_sparse = !proposal.top_ids.empty();
  for (int row = 0; row < base.values.rows; ++row) {
    const int index = row / base.rows_each;
    const Draws draws{sequences[index], row % base.rows_each, kernels::Purpose::DraftToken};
    std::vector<double> scores = biased.row(row);
    const std::vector<int> top =
        is_sparse ? best_tokens(scores, kernels::kTopTokens) : std::vector<int>();
    if (is_sparse) {
      std::vector<double> kept(scores.size(), kLeftOut);
      for (const int token : top) kept[token] = scores[token];
      scores = std::move(kept);
      reference.expected(proposal.top_ids)[row].assign(top.begin(), top.end());
    }
    const Row q = softmax(scores, draws.sequence.sampling).chances;
    reference.expected(proposal.tokens)[index].emplace_back(
        draws.token(q, drafts.at(index, draws.offset)));
    Row& reported = reference.expected(proposal.probabilities)[row];
    for (const int token : top) reported.push_back(q[token]);
    const auto mine = q.begin() + base.first_token;
    if (!is_sparse) reported.assign(mine, mine + base.values.columns);
  }
}

void write_confidences(Reference& reference, const kernels::ChosenDrafts& drafts,
                       const kernels::ConfidenceHead& head, const Matrix& confidences) {
  std::vector<int> anchors;
  for (const Sequence& sequence : reference.read<Sequence>(drafts.logits.base.sequences))
    anchors.push_back(sequence.anchor);
  Dense<double> latents =
      previous_latents(reference, drafts.logits.markov_w1, anchors, drafts.tokens);
  const auto weights = reference.read<float>(head.weight);
  Rows inputs = normed_values(reference, drafts.hidden);
  for (int row = 0; row < latents.rows; ++row) {
    inputs[row].insert(inputs[row].end(), latents[row].begin(), latents[row].end());
    reference.expected(confidences)[row / confidences.columns].push_back(
        sigmoid(dot(inputs[row], weights) + head.bias));
  }
}

}  // namespace draftgraph::test::reference
