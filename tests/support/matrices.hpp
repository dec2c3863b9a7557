#pragma once

#include <span>
#include <vector>

#include "draftgraph/matrix.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph::test {

// `values` are dense rows.
Matrix upload_matrix(Rank& rank, DType dtype, int columns, const std::vector<float>& values);
std::vector<float> download_matrix(Rank& rank, const Matrix& matrix);
// Normal with mean zero. Its row padding is random too, so nothing may depend on that.
Matrix random_matrix(Rank& rank, DType dtype, int rows, int columns, float deviation, int seed);
std::vector<float> random_floats(int count, float mean, float deviation, int seed);

// Scratch too, which a test may read straight after the step that filled it.
template <typename T>
std::vector<T> download_all(Rank& rank, const Buffer& buffer) {
  std::vector<T> values(buffer.size() / sizeof(T));
  rank.download(std::as_writable_bytes(std::span(values)),
                Buffer::borrow(buffer.data(), buffer.size(), buffer.device()));
  return values;
}

template <typename T>
void upload_all(Rank& rank, const Buffer& buffer, const std::vector<T>& values) {
  rank.upload(buffer, std::as_bytes(std::span(values)));
}

// Collective: primes a step, runs it eagerly, and waits until it has finished on every rank.
void run_step(Rank& rank, const Step& step);

}  // namespace draftgraph::test
