// Refuses a caller's matrix by name, before anything is launched on it.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "draftgraph/batch.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

class Argument {
 public:
  static constexpr int kAny = -1;

  // Checks that it is there, on the rank's device, and within its buffer.
  Argument(const Rank& rank, std::string_view name, const Matrix& matrix);

  const Argument& of_type(std::initializer_list<DType> dtypes) const;
  const Argument& of_integers() const { return of_type({DType::I32, DType::I64}); }
  const Argument& of_floats() const { return of_type({DType::BF16, DType::F16, DType::F32}); }
  const Argument& of_shape(int rows, int columns) const;
  const Argument& with_rows_for(int rows) const;
  const Argument& with_separate_rows() const;
  // As the operand of a product needs.
  const Argument& with_aligned_rows() const;

 private:
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const;

  std::string_view name_;
  const Matrix& matrix_;
};

bool has_aligned_rows(const Matrix& matrix);

void expect_recorder_of(const Rank& rank, const Recorder& recorder, std::string_view owner);

// Checks TapRows::tokens, for a drafter that reads them.
int count_tokens(const Rank& rank, const Matrix& tokens);

// `taps` is one matrix of `count` x `width` columns, or `count` of `width`. Returns their rows.
int check_taps(const Rank& rank, std::span<const Matrix> taps, int count, int width);

bool has_penalties(const Batch& batch);

// These return the number of requests.
int check_batch(const Rank& rank, const Batch& batch, int max_batch);
int check_tap_rows(const Rank& rank, const TapRows& rows, int tap_rows, int max_batch);
// All but its taps and tokens.
int check_step(const Rank& rank, const TargetStep& step, int slots, int max_batch);

}  // namespace draftgraph
