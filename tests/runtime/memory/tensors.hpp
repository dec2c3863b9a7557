// Tensors of known bytes.
#pragma once

#include <random>

#include "draftgraph/tensor.hpp"
#include "memory/packing.hpp"
#include "support/words.hpp"

namespace draftgraph::test {

using Bytes = std::vector<std::uint8_t>;

inline Bytes random_bytes(std::size_t count, unsigned seed) {
  std::mt19937 generator(seed);
  Bytes bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(generator());
  return bytes;
}

inline Bytes bytes_in(Rank& rank, const Buffer& buffer) {
  return download_all<std::uint8_t>(rank, buffer);
}

inline Tensor random_tensor(Rank& rank, const char* type, const std::vector<std::int64_t>& shape,
                            unsigned seed, MemoryKind kind = MemoryKind::Device) {
  Tensor tensor{{}, ElementType::named(type), shape};
  tensor.buffer = rank.allocate(count_bytes("it", tensor.type, shape), kind);
  upload_all(rank, tensor.buffer, random_bytes(tensor.buffer.size(), seed));
  return tensor;
}

inline std::map<std::string, Bytes> contents(Rank& rank, const Tensors& tensors) {
  std::map<std::string, Bytes> all;
  for (const auto& [name, tensor] : tensors) all[name] = bytes_in(rank, tensor.buffer);
  return all;
}

class OneRankTest : public BackendTest {
 protected:
  Rank& rank() {
    if (!group_) group_ = make_group(1);
    return *group_->rank(0);
  }
  bool is_page_locked(const void* address) {
    return driver_->is_page_locked(rank().device(), address);
  }

  std::shared_ptr<RankGroup> group_;
};

}  // namespace draftgraph::test
