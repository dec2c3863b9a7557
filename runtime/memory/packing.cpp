#include "memory/packing.hpp"

#include <algorithm>

#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kMaxTensorBytes = std::size_t{1} << 44;

std::size_t bytes_of(const std::string& name, const Tensor& tensor) {
  return count_bytes(concat("tensor '", name, "'"), tensor.type, tensor.shape);
}

}  // namespace

std::size_t count_bytes(std::string_view name, ElementType type,
                        const std::vector<std::int64_t>& shape) {
  if (type.bits == 0 || type.bits % 8 != 0) {
    fail(ErrorCode::InvalidInput, name, " has elements of ", int{type.bits},
         " bits, which is not a whole number of bytes");
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidInput, name, " has a negative size");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::size_t bytes = type.bytes();
  for (const std::int64_t size : shape) {
    if (static_cast<std::size_t>(size) > kMaxTensorBytes / bytes) {
      fail(ErrorCode::InvalidInput, name, " is over the limit of ", kMaxTensorBytes >> 40, " TiB");
    }
    bytes *= size;
  }
  return bytes;
}

std::size_t packed_bytes(const Tensors& tensors) {
  std::size_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t bytes = bytes_of(name, tensor);
    if (bytes > tensor.buffer.size()) {
      fail(ErrorCode::InvalidInput, "tensor '", name, "' spans ", bytes,
           " bytes, but its buffer has ", tensor.buffer.size());
    }
    if (tensor.buffer.is_asleep()) {
      fail(ErrorCode::Misuse, "tensor '", name, "' is asleep; wake it first");
    }
    total += round_up(bytes, kAlignment);
  }
  return total;
}

Tensors pack_into(const Buffer& memory, const Tensors& tensors) {
  Tensors packed;
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t bytes = bytes_of(name, tensor);
    packed[name] = {memory.slice(offset, bytes), tensor.type, tensor.shape};
    offset += round_up(bytes, kAlignment);
  }
  return packed;
}

void copy_tensors(Rank& rank, const Tensors& to, const Tensors& from) {
  // A pageable copy blocks inside CUDA, where it could hold up a peer that the stream waits for.
  rank.synchronize();
  for (const auto& [name, tensor] : from) {
    const std::size_t bytes = bytes_of(name, tensor);
    if (bytes == 0) continue;
    rank.driver()->copy(rank.stream(), to.at(name).buffer.data(), tensor.buffer.data(), bytes);
  }
  rank.synchronize();
}

}  // namespace draftgraph
