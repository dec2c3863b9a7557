#include "gemm/epilogue.hpp"

#include <algorithm>

#include "core/candidate.hpp"
#include "core/scalars.hpp"

namespace draftgraph::kernels {
namespace {

void finish_swiglu(const Epilogue& epilogue, int row, std::span<const float> sums) {
  std::vector<float> out(sums.size() / 2);
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = swiglu(sums[2 * i], sums[2 * i + 1]);
  store_floats(epilogue.dtype, epilogue.out.data, epilogue.out.index(row), out);
}

void finish_residual(const Epilogue& epilogue, int row, std::span<float> values) {
  const ResidualEpilogue& out = epilogue.residual;
  float* residual = out.residual.row(row);
  for (int i = 0; i < epilogue.columns; ++i) {
    residual[i] = out.accumulate ? residual[i] + values[i] : values[i];
    values[i] = residual[i] * out.gain[i];
  }
  store_floats(epilogue.dtype, out.scaled.data, out.scaled.index(row), values);
  if (out.tap.data != nullptr) {
    store_floats(epilogue.dtype, out.tap.data, out.tap.index(row), {residual, values.size()});
  }
  for (int first = 0; first < epilogue.columns; first += kTileColumns) {
    out.squares.row(row)[first / kTileColumns] =
        dot(residual + first, residual + first, std::min(kTileColumns, epilogue.columns - first));
  }
}

void finish_rope(const Epilogue& epilogue, int row, std::span<float> sums) {
  const RopeEpilogue& rope = epilogue.rope;
  const int size = rope.kv.shape.head_size;
  const RopeEpilogue::Place place = rope.place(row);
  for (int first = 0; first < epilogue.columns; first += size) {
    const RopeEpilogue::Destination to = rope.locate(place, first / size);
    if (to.offset < 0) continue;
    const std::span<float> head = sums.subspan(first, size);
    if (to.gain != nullptr) {
      const float mean_square = dot(head.data(), head.data(), size) / static_cast<float>(size);
      const float scale = 1 / std::sqrt(mean_square + rope.epsilon);
      for (int i = 0; i < size; ++i) head[i] = head[i] * scale * to.gain[i];
    }
    if (to.rotated) {
      for (int low = 0, high = size / 2; high < size; ++low, ++high) {
        const float angle = static_cast<float>(place.position) * rope.frequencies[low];
        const float a = head[low];
        const float b = head[high];
        head[low] = rope.magnitude * (a * std::cos(angle) - b * std::sin(angle));
        head[high] = rope.magnitude * (b * std::cos(angle) + a * std::sin(angle));
      }
    }
    store_floats(epilogue.dtype, to.base, to.offset, head);
  }
}

void finish_winners(const Epilogue& epilogue, int row, std::span<const float> sums) {
  Candidate* winners = epilogue.out.row<Candidate>(row);
  std::fill_n(winners, epilogue.tiles(), 0);
  for (int i = 0; i < epilogue.columns; ++i)
    winners[i / kTileColumns] = better(winners[i / kTileColumns], candidate(sums[i], i));
}

void finish(const Epilogue& epilogue, std::span<float> all_sums) {
  const std::size_t columns = epilogue.columns;
  for (int row = 0; row < epilogue.rows; ++row) {
    const std::span<float> sums = all_sums.subspan(row * columns, columns);
    for (std::size_t i = 0; epilogue.bias != nullptr && i < columns; ++i)
      sums[i] += epilogue.bias[i];
    switch (epilogue.kind) {
      case Epilogue::Kind::Store:
        std::ranges::copy(sums, epilogue.out.row<float>(row));
        break;
      case Epilogue::Kind::Swiglu:
        finish_swiglu(epilogue, row, sums);
        break;
      case Epilogue::Kind::Narrow:
        if (epilogue.applies_gelu) std::ranges::transform(sums, sums.begin(), gelu);
        store_floats(epilogue.dtype, epilogue.out.data, epilogue.out.index(row), sums);
        break;
      case Epilogue::Kind::Residual:
        finish_residual(epilogue, row, sums);
        break;
      case Epilogue::Kind::Rope:
        finish_rope(epilogue, row, sums);
        break;
      case Epilogue::Kind::Winners:
        finish_winners(epilogue, row, sums);
        break;
    }
  }
}

}  // namespace

void apply_epilogue_on_cpu(Launch& launch, const PeerExchange& exchange, const Epilogue& epilogue,
                           const std::function<void(Strided<float>)>& produce) {
  const std::size_t count = static_cast<std::size_t>(epilogue.rows) * epilogue.columns;
  const auto produce_scaled = [=](std::span<float> values) {
    const Strided<float> sums{values.data(), epilogue.columns};
    produce(sums);
    for (int row = 0; row < epilogue.rows; ++row) {
      const float scale = epilogue.scale.of_row(row);
      for (int i = 0; i < epilogue.columns; ++i) sums.row(row)[i] *= scale;
    }
  };
  if (!epilogue.mailbox.has_peers()) {
    launch.cpu.emplace_back(Compute{[=] {
      std::vector<float> sums(count);
      produce_scaled(sums);
      finish(epilogue, sums);
    }});
    return;
  }
  exchange.all_gather_on_cpu<float>(launch, count, produce_scaled,
                                    [=](const Gathered<float>& ranks) {
                                      std::vector<float> sums(count);
                                      for (const auto& share : ranks) {
                                        for (std::size_t i = 0; i < count; ++i) sums[i] += share[i];
                                      }
                                      finish(epilogue, sums);
                                    });
}

}  // namespace draftgraph::kernels
