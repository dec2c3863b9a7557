#include "bench/random_values.hpp"

#include <algorithm>

#include "model/checkpoint/given_config.hpp"

namespace draftgraph::bench {

void fill_random(Rank& rank, const Buffer& buffer, DType dtype, float deviation) {
  const std::size_t element = size_of(dtype);
  std::size_t filled = std::min(buffer.size(), element * kRandomPeriod);
  const HostTensor values = random_tensor(dtype, filled / element, 0, deviation, buffer.size());
  rank.upload(buffer, {values.data.get(), filled});
  // The device repeats them far faster than the host could send more.
  for (; filled < buffer.size(); filled *= 2) {
    rank.driver()->copy(rank.stream(), buffer.data() + filled, buffer.data(),
                        std::min(filled, buffer.size() - filled));
  }
  rank.synchronize();
}

Matrix random_matrix(Rank& rank, DType dtype, int rows, int columns, float deviation) {
  Matrix matrix = Matrix::allocate(rank, dtype, rows, columns);
  fill_random(rank, matrix.buffer, dtype, deviation);
  return matrix;
}

std::shared_ptr<Checkpoint> make_random_checkpoint(std::string config_json) {
  return with_random_weights(config_only("random weights", std::move(config_json)));
}

}  // namespace draftgraph::bench
