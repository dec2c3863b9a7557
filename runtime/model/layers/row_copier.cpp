#include "model/layers/row_copier.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <future>
#include <thread>

#include "core/scalars.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{32} << 20;
constexpr std::size_t kFewestBytesEach = std::size_t{2} << 20;  // of a thread
constexpr unsigned kMostThreads = 8;

std::size_t row_bytes(const Matrix& matrix) { return size_of(matrix.dtype) * matrix.stride; }

void gather(const Matrix& like, std::byte* to, std::span<const SourceRow> rows) {
  const std::size_t used = size_of(like.dtype) * like.columns;
  std::vector<float> converted(like.columns);
  for (const auto& [part, row] : rows) {
    const HostTensor& tensor = part->tensor;
    const std::ptrdiff_t offset =
        std::ptrdiff_t{part->rows.first + row} * part->stored_columns + part->columns.first;
    if (part->is_transposed) {
      for (int i = 0; i < like.columns; ++i) {
        const std::ptrdiff_t at =
            std::ptrdiff_t{part->columns.first + i} * part->stored_columns + part->rows.first + row;
        kernels::load_floats(tensor.dtype, tensor.data.get(), at, {&converted[i], 1});
      }
      kernels::store_floats(like.dtype, to, 0, converted);
    } else if (tensor.dtype == like.dtype) {
      std::memcpy(to, tensor.data.get() + offset * size_of(like.dtype), used);
    } else {
      kernels::load_floats(tensor.dtype, tensor.data.get(), offset, converted);
      kernels::store_floats(like.dtype, to, 0, converted);
    }
    std::memset(to + used, 0, row_bytes(like) - used);
    to += row_bytes(like);
  }
}

void gather_in_parallel(const Matrix& like, std::byte* to, std::span<const SourceRow> rows) {
  static const std::size_t kThreads =
      std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  const std::size_t each = std::max(rows.size() / kThreads, kFewestBytesEach / row_bytes(like)) + 1;
  std::vector<std::future<void>> others;
  for (; rows.size() > each; rows = rows.subspan(each), to += each * row_bytes(like)) {
    others.push_back(std::async(gather, std::cref(like), to, rows.first(each)));
  }
  gather(like, to, rows);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

RowCopier::RowCopier(Rank& rank)
    : rank_(rank),
      sent_{Event(rank.driver(), rank.device()), Event(rank.driver(), rank.device())} {}

void RowCopier::fill(const Matrix& matrix, std::span<const SourceRow> rows) {
  if (!rank_.device_info().holds_data) return;
  if (matrix.buffer.kind() != MemoryKind::Device) {
    return gather_in_parallel(matrix, matrix.buffer.data(), rows);
  }
  const std::size_t at_once =
      std::clamp<std::size_t>(kPieceBytes / row_bytes(matrix), 1, rows.size());
  const std::size_t piece_bytes = at_once * row_bytes(matrix);
  if (staging_.size() < 2 * piece_bytes) {
    staging_ = Buffer::allocate(rank_.driver(), rank_.device(), 2 * std::bit_ceil(piece_bytes),
                                MemoryKind::Pinned);
  }
  for (std::size_t piece = 0; piece * at_once < rows.size(); ++piece) {
    const auto rest = rows.subspan(piece * at_once);
    const auto some = rest.first(std::min(at_once, rest.size()));
    std::byte* const staged = staging_.data() + piece % 2 * piece_bytes;
    if (piece >= 2) rank_.synchronize(sent_.at(piece % 2));
    gather_in_parallel(matrix, staged, some);
    rank_.driver()->copy(rank_.stream(), matrix.buffer.data() + piece * piece_bytes, staged,
                         some.size() * row_bytes(matrix));
    rank_.driver()->record_event(rank_.stream(), sent_.at(piece % 2).view());
    if (piece % 16 == 15) rank_.synchronize();  // which tells the peers that this rank is alive
  }
  rank_.synchronize();
}

}  // namespace draftgraph
