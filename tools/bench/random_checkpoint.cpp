#include "bench/random_checkpoint.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "support/scalars.hpp"

namespace draftgraph::bench {
namespace {

// Drawing a billion normals takes too long, so each value is picked from a table by 16 random bits.
template <typename Word>
HostTensor pick_from_table(DType dtype, const std::vector<float>& table, std::size_t count,
                           std::mt19937_64& generator) {
  std::vector<Word> words(table.size());
  kernels::store_floats(dtype, words.data(), 0, table);
  const auto values = std::make_shared<std::vector<Word>>(count);
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < count; ++i, bits >>= 16) {
    if (i % 4 == 0) bits = generator();
    (*values)[i] = words[bits & 0xffff];
  }
  return {dtype, {values, reinterpret_cast<const std::byte*>(values->data())}};
}

class RandomCheckpoint final : public Checkpoint {
 public:
  explicit RandomCheckpoint(std::string config_json) : config_json_(std::move(config_json)) {}

  std::string name() const override { return "random weights"; }

  std::optional<std::string> read_text(const std::string& file) const override {
    return file == "config.json" ? std::optional(config_json_) : std::nullopt;
  }

  // No tensor exists until it is asked for, so the config alone decides which are.
  bool has_tensor(const std::string& /*tensor*/) const override { return false; }

  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    const std::size_t count =
        std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
    const std::uint64_t seed = std::hash<std::string>()(tensor);
    if (tensor.ends_with("norm.weight")) return random_tensor(DType::BF16, count, 1, 0.1F, seed);
    return random_tensor(DType::BF16, count, 0, 1 / std::sqrt(static_cast<float>(shape.back())),
                         seed);
  }

 private:
  std::string config_json_;
};

}  // namespace

HostTensor random_tensor(DType dtype, std::size_t count, float mean, float deviation,
                         std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> table(std::size_t{1} << 16);
  for (float& value : table) value = normal(generator);
  return size_of(dtype) == 2 ? pick_from_table<std::uint16_t>(dtype, table, count, generator)
                             : pick_from_table<std::uint32_t>(dtype, table, count, generator);
}

std::shared_ptr<Checkpoint> make_random_checkpoint(std::string config_json) {
  return std::make_shared<RandomCheckpoint>(std::move(config_json));
}

}  // namespace draftgraph::bench
