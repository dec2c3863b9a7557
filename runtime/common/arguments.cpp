#include "common/arguments.hpp"

#include <algorithm>
#include <bit>

#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

std::uintptr_t address_of(const Matrix& matrix) {
  return std::bit_cast<std::uintptr_t>(matrix.buffer.data());
}

std::string extent(int count) { return count == Argument::kAny ? "any" : concat(count); }

void expect_integers(const Rank& rank, std::string_view name, const Matrix& column, int rows) {
  Argument(rank, name, column).of_integers().of_shape(rows, 1);
}

// One that was given with no rows is a mistake, and not a wish for the default.
bool is_given(const Matrix& matrix) { return matrix.rows != 0 || matrix.columns != 0; }

bool penalises_output(const Batch& batch) {
  return !batch.presence_penalties.empty() || !batch.frequency_penalties.empty();
}

void expect_seeds(const Matrix& temperatures, const Matrix& seeds) {
  if (temperatures.empty() || !seeds.empty()) return;
  fail(ErrorCode::InvalidInput, "seeds is missing; with temperatures, each request needs one");
}

int count_requests(const Rank& rank, const Matrix& slots, const Matrix& positions, int max_batch) {
  expect_within("the batch", slots.rows, 1, max_batch);
  expect_integers(rank, "slots", slots, slots.rows);
  expect_integers(rank, "positions", positions, slots.rows);
  return slots.rows;
}

}  // namespace

template <typename... Parts>
void Argument::refuse(const Parts&... parts) const {
  fail(ErrorCode::InvalidInput, name_, " ", parts...);
}

Argument::Argument(const Rank& rank, std::string_view name, const Matrix& matrix)
    : name_(name), matrix_(matrix) {
  if (matrix.rows <= 0 || matrix.columns <= 0 || address_of(matrix) == 0) {
    refuse("is missing or empty");
  }
  if (matrix.buffer.kind() == MemoryKind::Device && matrix.buffer.device() != rank.device()) {
    fail(ErrorCode::Misuse, name, " is on device ", matrix.buffer.device(), ", but rank ",
         rank.index(), " is on device ", rank.device(), " [wrong-device]");
  }
  if (matrix.stride < 0) refuse("has a negative row stride, ", matrix.stride);
  const std::size_t element = size_of(matrix.dtype);
  if (address_of(matrix) % element != 0) refuse("is not aligned for ", name_of(matrix.dtype));
  const std::size_t bytes =
      element * (static_cast<std::size_t>(matrix.stride) * (matrix.rows - 1) + matrix.columns);
  if (bytes > matrix.buffer.size()) {
    refuse("spans ", bytes, " bytes, but its buffer has ", matrix.buffer.size());
  }
}

const Argument& Argument::of_type(std::initializer_list<DType> dtypes) const {
  if (std::ranges::count(dtypes, matrix_.dtype) > 0) return *this;
  std::string names;
  for (const DType dtype : dtypes) names += concat(names.empty() ? "" : " or ", name_of(dtype));
  refuse("has type ", name_of(matrix_.dtype), ", but should have ", names);
}

const Argument& Argument::of_shape(int rows, int columns) const {
  if ((rows == kAny || rows == matrix_.rows) && (columns == kAny || columns == matrix_.columns)) {
    return *this;
  }
  refuse("has shape [", matrix_.rows, ", ", matrix_.columns, "], but should have [", extent(rows),
         ", ", extent(columns), "]");
}

const Argument& Argument::with_rows_for(int rows) const {
  if (matrix_.rows >= rows) return *this;
  refuse("has shape [", matrix_.rows, ", ", matrix_.columns, "], but should have at least ", rows,
         " rows");
}

const Argument& Argument::with_separate_rows() const {
  if (matrix_.rows == 1 || matrix_.stride >= matrix_.columns) return *this;
  refuse("has a row stride of ", matrix_.stride, ", so its rows of ", matrix_.columns, " overlap");
}

const Argument& Argument::with_aligned_rows() const {
  if (matrix_.stride % 8 != 0 || matrix_.stride < matrix_.columns) {
    refuse("has a row stride of ", matrix_.stride, ", but it must be a multiple of 8 and at least ",
           matrix_.columns);
  }
  if (address_of(matrix_) % 16 != 0) refuse("must start on a 16-byte boundary");
  return *this;
}

bool has_aligned_rows(const Matrix& matrix) {
  return matrix.stride % 8 == 0 && matrix.stride >= matrix.columns && address_of(matrix) % 16 == 0;
}

void expect_recorder_of(const Rank& rank, const Recorder& recorder, std::string_view owner) {
  if (&recorder.rank() == &rank) return;
  fail(ErrorCode::Misuse, "rank ", rank.index(), ": rank ownership: its ", owner,
       " was given the recorder of another rank, ", recorder.rank().index(), " [rank-ownership]");
}

int count_tokens(const Rank& rank, const Matrix& tokens) {
  if (!is_given(tokens)) {
    fail(ErrorCode::InvalidInput,
         "tokens is missing; this drafter reads the token of each row that it is given");
  }
  Argument(rank, "tokens", tokens).of_integers();
  expect_within<std::int64_t>("the number of tokens", std::int64_t{tokens.rows} * tokens.columns, 1,
                              kMaxRows);
  return tokens.rows * tokens.columns;
}

int check_taps(const Rank& rank, std::span<const Matrix> taps, int count, int width) {
  if (taps.size() == 1) {
    Argument(rank, "taps", taps.front())
        .of_floats()
        .of_shape(Argument::kAny, count * width)
        .with_separate_rows();
    return taps.front().rows;
  }
  if (std::ssize(taps) != count) {
    fail(ErrorCode::InvalidInput, "taps has ", taps.size(), " matrices, but the drafter reads ",
         count, ", or one with all side by side");
  }
  for (int i = 0; i < count; ++i) {
    const std::string name = concat("taps[", i, "]");
    Argument(rank, name, taps[i])
        .of_floats()
        .of_type({taps.front().dtype})
        .of_shape(taps.front().rows, width)
        .with_separate_rows();
  }
  return taps.front().rows;
}

bool has_penalties(const Batch& batch) {
  return !batch.repetition_penalties.empty() || penalises_output(batch);
}

int check_batch(const Rank& rank, const Batch& batch, int max_batch) {
  const int requests = count_requests(rank, batch.slots, batch.positions, max_batch);
  for (const auto& [name, column] : {std::pair("anchors", &batch.anchors),
                                     {"seeds", &batch.seeds},
                                     {"top_k", &batch.top_k},
                                     {"rounds", &batch.rounds},
                                     {"prompt_lengths", &batch.prompt_lengths}}) {
    if (is_given(*column)) expect_integers(rank, name, *column, requests);
  }
  for (const auto& [name, column] : {std::pair("temperatures", &batch.temperatures),
                                     {"top_p", &batch.top_p},
                                     {"min_p", &batch.min_p},
                                     {"repetition_penalties", &batch.repetition_penalties},
                                     {"presence_penalties", &batch.presence_penalties},
                                     {"frequency_penalties", &batch.frequency_penalties}}) {
    if (is_given(*column))
      Argument(rank, name, *column).of_type({DType::F32}).of_shape(requests, 1);
  }
  expect_seeds(batch.temperatures, batch.seeds);
  if (is_given(batch.logit_bias)) {
    Argument(rank, "logit_bias", batch.logit_bias)
        .of_type({DType::F32})
        .of_shape(requests, Argument::kAny);
  }
  if (is_given(batch.allowed_tokens))
    Argument(rank, "allowed_tokens", batch.allowed_tokens).of_type({DType::I32});
  if (is_given(batch.history)) Argument(rank, "history", batch.history).of_integers();
  if (has_penalties(batch) && batch.history.empty()) {
    fail(ErrorCode::InvalidInput, "history is missing; penalties need each slot's tokens");
  }
  if (penalises_output(batch) && batch.prompt_lengths.empty()) {
    fail(ErrorCode::InvalidInput,
         "prompt_lengths is missing; presence and frequency penalties count only the output");
  }
  return requests;
}

int check_tap_rows(const Rank& rank, const TapRows& rows, int tap_rows, int max_batch) {
  const int requests = count_requests(rank, rows.slots, rows.positions, max_batch);
  expect_within("the row count of taps", tap_rows, 1, kMaxRows);
  if (is_given(rows.counts)) expect_integers(rank, "counts", rows.counts, requests);
  if (is_given(rows.offsets)) {
    expect_integers(rank, "offsets", rows.offsets, requests + 1);
  } else if (tap_rows % requests != 0) {
    fail(ErrorCode::InvalidInput, "taps has ", tap_rows, " rows, which ", requests,
         " requests cannot share equally; give offsets");
  }
  return requests;
}

int check_step(const Rank& rank, const TargetStep& step, int slots, int max_batch) {
  const int requests = step.slots.rows;
  expect_within("the batch", requests, 1, max_batch);
  expect_integers(rank, "slots", step.slots, requests);
  expect_integers(rank, "offsets", step.offsets, requests + 1);
  expect_integers(rank, "positions", step.positions, Argument::kAny);
  expect_within("the row count of positions", step.positions.rows, 1, kMaxRows);
  if (is_given(step.rejected)) expect_integers(rank, "rejected", step.rejected, requests);
  if (is_given(step.sampled)) expect_integers(rank, "sampled", step.sampled, requests);
  expect_integers(rank, "anchors", step.anchors, slots);
  if (is_given(step.seeds)) expect_integers(rank, "seeds", step.seeds, slots);
  if (is_given(step.temperatures))
    Argument(rank, "temperatures", step.temperatures).of_type({DType::F32}).of_shape(slots, 1);
  expect_seeds(step.temperatures, step.seeds);
  return requests;
}

}  // namespace draftgraph
