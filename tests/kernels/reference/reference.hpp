// The files of this folder restate each op from its definition, in doubles, and use none of its
// arithmetic. They take the op's own arguments, with a Reference in place of the Pipeline or
// Recorder, so one generic lambda both launches some ops and says what they should give.
//
// They run after the step, and read each op's inputs as the device has them. So an op answers for
// its own error alone, however long the chain before it.
#pragma once

#include <map>

#include "draftgraph/rank.hpp"
#include "kernels/reference/bounded.hpp"
#include "kernels/reference/host_matrix.hpp"
#include "support/matrices.hpp"

namespace draftgraph::test::reference {

// Collects what one rank's outputs should hold.
class Reference {
 public:
  // The ranks are threads, and share `postings`, which has a place for each.
  Reference(Rank& rank, std::span<const void*> postings) : rank_(rank), postings_(postings) {}

  // Before the step.
  void add_output(const Matrix& matrix) {
    outputs_[matrix.buffer.data()] = {read(matrix), Rows(matrix.rows)};
  }
  const HostMatrix& before(const Matrix& output) const {
    return outputs_.at(output.buffer.data()).before;
  }

  HostMatrix read(const Matrix& matrix) const { return {rank_, matrix}; }
  template <typename T>
  std::vector<T> read(const Buffer& buffer) const {
    return download_all<T>(rank_, buffer);
  }

  // The values before they are rounded to the output's type. An empty row must keep its bits.
  Rows& expected(const Matrix& output) { return outputs_.at(output.buffer.data()).expected; }
  // The same for an op that works in place, with the empty rows filled in.
  Rows& expected_so_far(const Matrix& output) {
    Rows& rows = expected(output);
    for (int row = 0; row < output.rows; ++row) {
      if (rows[row].empty()) rows[row] = exactly(before(output).row(row));
    }
    return rows;
  }

  // Collective.
  template <typename T>
  std::vector<T> all_gather(const T& mine) const {
    postings_[rank_.index()] = &mine;
    rank_.barrier();
    std::vector<T> all;
    for (const void* posted : postings_) all.push_back(*static_cast<const T*>(posted));
    rank_.barrier();
    return all;
  }

 private:
  struct Output {
    HostMatrix before;
    Rows expected;
  };

  Rank& rank_;
  std::span<const void*> postings_;
  std::map<const void*, Output> outputs_;
};

}  // namespace draftgraph::test::reference
