// DSpark's gated and recurrent Markov heads, which turn the previous token's latent E, and the
// position's hidden state h, into the vector that W2 multiplies.
#pragma once

#include "core/elements.hpp"
#include "gemm/product.hpp"

namespace draftgraph::kernels {

struct MarkovCell {
  // Gated: [rank, hidden + rank], on [h; E]. Recurrent: [3 rank, 2 rank + hidden], on [state; E;
  // h].
  Matrix weight;
  Buffer bias;
  bool is_recurrent = false;
};

struct CellStep {
  Matrix markov_w1;
  Matrix previous;     // [batch, 1], int32
  Activations hidden;  // the same number of rows for each sequence
  int position = 0;    // which of them
  Matrix state;        // [batch, rank], fp32; position 0 starts it from zero
};

// Returns [batch, rank], in scratch.
Matrix step_markov_cell(Recorder& recorder, const Workspace& workspace, const MarkovCell& cell,
                        const CellStep& step);

// ---- Between markov_cell.cpp and markov_cell.cu. Each is called once for each value.

struct CellArguments {
  bool is_recurrent = false;
  Elements markov_w1;
  int vocabulary = 0;
  int rank = 0;
  Strided<const std::int32_t> previous;
  Elements hidden;
  RowScale hidden_scale;
  int hidden_size = 0;
  int rows_each = 0;
  int position = 0;
  Strided<float> state;

  DRAFTGRAPH_PORTABLE float latent_at(int index, int column) const {
    const int token = *previous.row(index);
    return markov_w1.get(token >= 0 && token < vocabulary ? token : 0, column);
  }
  DRAFTGRAPH_PORTABLE float hidden_at(int index, int column) const {
    const int row = index * rows_each + position;
    return hidden.get(row, column) * hidden_scale.of_row(row);
  }
  DRAFTGRAPH_PORTABLE float state_at(int index, int column) const {
    return position == 0 ? 0 : state.row(index)[column];
  }
};

struct CellInput {
  CellArguments cell;
  Elements out;

  DRAFTGRAPH_PORTABLE void operator()(int index, int column) const {
    out.set(index, column, value(index, column));
  }
  DRAFTGRAPH_PORTABLE float value(int index, int column) const {
    if (!cell.is_recurrent) {
      return column < cell.hidden_size ? cell.hidden_at(index, column)
                                       : cell.latent_at(index, column - cell.hidden_size);
    }
    if (column < cell.rank) return cell.state_at(index, column);
    return column < 2 * cell.rank ? cell.latent_at(index, column - cell.rank)
                                  : cell.hidden_at(index, column - 2 * cell.rank);
  }
};

struct CellOutput {
  CellArguments cell;
  Strided<const float> sums;
  Elements out;

  DRAFTGRAPH_PORTABLE void operator()(int index, int column) const {
    const float* parts = sums.row(index) + column;
    const float gate = sigmoid(parts[0]);
    if (!cell.is_recurrent) return out.set(index, column, gate * cell.latent_at(index, column));
    cell.state.row(index)[column] =
        gate * cell.state_at(index, column) + (1 - gate) * tanhf(parts[cell.rank]);
    out.set(index, column, tanhf(parts[std::ptrdiff_t{2} * cell.rank]));
  }
};

}  // namespace draftgraph::kernels
