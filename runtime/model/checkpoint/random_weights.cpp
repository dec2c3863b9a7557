#include "model/checkpoint/random_weights.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>

#include "common/limits.hpp"
#include "core/scalars.hpp"
#include "model/checkpoint/json_file.hpp"

namespace draftgraph {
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

// Billions of weights as windows into one repeating run of random values.
class WeightPool {
 public:
  HostTensor window(std::size_t count, std::uint64_t seed) {
    const std::scoped_lock lock(mutex_);
    if (count + kRandomPeriod > size_) grow(count + kRandomPeriod);
    return {DType::BF16, {values_, values_.get() + kValueBytes * (seed % kRandomPeriod)}};
  }

 private:
  static constexpr std::size_t kValueBytes = size_of(DType::BF16);
  static constexpr float kDeviation = 0.02F;  // 1 / sqrt(width), for the widths of real models

  void grow(std::size_t size) {
    const HostTensor period = random_tensor(DType::BF16, kRandomPeriod, 0, kDeviation, 0);
    values_ = std::make_unique_for_overwrite<std::byte[]>(kValueBytes * size);
    size_ = size;
    for (std::size_t first = 0; first < size; first += kRandomPeriod) {
      std::memcpy(values_.get() + kValueBytes * first, period.data.get(),
                  kValueBytes * std::min(kRandomPeriod, size - first));
    }
  }

  std::mutex mutex_;
  std::shared_ptr<std::byte[]> values_;
  std::size_t size_ = 0;
};

class RandomCheckpoint final : public Checkpoint {
 public:
  explicit RandomCheckpoint(std::shared_ptr<Checkpoint> settings) : settings_(std::move(settings)) {
    const JsonFile config = JsonFile::read(*settings_, "config.json");
    is_tied_ = config.flag("tie_word_embeddings", false);
    vocabulary_ = config.integer("vocab_size", 1, kMaxVocabulary, 0);
  }

  std::string name() const override { return settings_->name(); }

  std::optional<std::string> read_text(const std::string& file) const override {
    return settings_->read_text(file);
  }

  // No tensor exists until it is asked for, so the config decides which are. A model has its own
  // embedding and head.
  bool has_tensor(const std::string& tensor) const override {
    return tensor.ends_with("embed_tokens.weight") || (tensor == "lm_head.weight" && !is_tied_);
  }

  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    const std::size_t count =
        std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
    if (tensor == "d2t") return evenly_spaced_tokens(count);
    const std::uint64_t seed = std::hash<std::string>()(tensor);
    if (tensor.ends_with("norm.weight")) return random_tensor(DType::BF16, count, 1, 0.1F, seed);
    if (count >= kFewestPooled) return pool_.window(count, seed);
    return random_tensor(DType::BF16, count, 0, 1 / std::sqrt(static_cast<float>(shape.back())),
                         seed);
  }

 private:
  static constexpr std::size_t kFewestPooled = std::size_t{1} << 20;

  HostTensor evenly_spaced_tokens(std::size_t count) const {
    const auto gap = std::max<std::int64_t>(static_cast<std::int64_t>(vocabulary_ / count) - 1, 0);
    const auto offsets = std::make_shared<std::vector<std::int64_t>>(count);
    for (std::int64_t id = 0; id < std::ssize(*offsets); ++id) (*offsets)[id] = id * gap;
    return {DType::I64, {offsets, reinterpret_cast<const std::byte*>(offsets->data())}};
  }

  std::shared_ptr<Checkpoint> settings_;
  bool is_tied_ = false;
  int vocabulary_ = 0;
  mutable WeightPool pool_;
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

std::shared_ptr<Checkpoint> with_random_weights(std::shared_ptr<Checkpoint> settings) {
  return std::make_shared<RandomCheckpoint>(std::move(settings));
}

}  // namespace draftgraph
