#include "kernels/reference/head.hpp"

#include "kernels/reference/linear.hpp"

namespace draftgraph::test::reference {

void normalise(Reference& reference, const Matrix& sums, const kernels::NormWeights& weights,
               const Matrix& out) {
  const HostMatrix input = reference.read(sums);
  const auto gain = reference.read<float>(weights.gain);
  const auto shift = reference.read<float>(weights.shift);
  for (int row = 0; row < input.rows; ++row) {
    Row& values = reference.expected(out)[row] = exactly(input.row(row));
    if (!shift.empty()) {
      Sum sum;
      for (const Bounded& value : values) sum.add(value);
      const Bounded mean = sum.total() * reciprocal(input.columns);
      for (Bounded& value : values) value = value - mean;
    }
    const Bounded scale =
        weights.peak * inverse_rms(sum_of_squares(values), input.columns, weights.epsilon);
    for (int i = 0; i < input.columns; ++i)
      values[i] = values[i] * scale * gain[i] + (shift.empty() ? 0 : shift[i]);
  }
}

void score_shortlist(Reference& reference, const kernels::Product& head, int size,
                     const Matrix& logits) {
  const Rows exact = sums_of(reference, head);
  Rows& estimates = reference.expected_so_far(logits);
  for (int row = 0; row < logits.rows; ++row) {
    for (int group = 0; group < size; ++group) {
      int best = group;
      for (int token = group; token < logits.columns; token += size) {
        if (estimates[row][token].value > estimates[row][best].value) best = token;
      }
      estimates[row][best] = exact[row][best];
    }
  }
}

void step_markov_cell(Reference& reference, const kernels::MarkovCell& cell,
                      const kernels::CellStep& step, const Matrix& latents,
                      const Matrix& next_state) {
  const HostMatrix w1 = reference.read(step.markov_w1);
  const HostMatrix previous = reference.read(step.previous);
  const HostMatrix weight = reference.read(cell.weight);
  const auto bias = reference.read<float>(cell.bias);
  const Rows hidden_rows = normed_values(reference, step.hidden);
  const int rank = w1.columns;
  for (int index = 0; index < previous.rows; ++index) {
    const Row latent = exactly(w1.row(static_cast<int>(previous.at(index, 0))));
    const Row& hidden = hidden_rows[index * hidden_rows.size() / previous.rows + step.position];
    const Row state = cell.is_recurrent && step.position > 0
                          ? exactly(reference.read(step.state).row(index))
                          : Row(rank);
    Row input;
    for (const Row& part : cell.is_recurrent ? Rows{state, latent, hidden} : Rows{hidden, latent}) {
      for (const Bounded& value : part) input.push_back(rounded(weight.dtype, value));
    }
    const auto sum = [&](int row) { return dot(input, weight.row(row)) + bias[row]; };
    for (int i = 0; i < rank; ++i) {
      const Bounded gate = sigmoid(sum(i));
      reference.expected(latents)[index].push_back(cell.is_recurrent ? tanh(sum(2 * rank + i))
                                                                     : gate * latent[i]);
      if (!cell.is_recurrent) continue;
      reference.expected(next_state)[index].push_back(gate * state[i] +
                                                      (1 - gate) * tanh(sum(rank + i)));
    }
  }
}

}  // namespace draftgraph::test::reference
