// One block on each SM works through its tiles. Two warpgroups multiply and apply the epilogue. Of
// the third, one warp loads weights, one loads inputs, and two look up what the epilogue will need.
#include "core/gpu_code.cuh"
#include "exchange/handover.cuh"
#include "gemm/wide_epilogue.cuh"

namespace draftgraph::kernels {
namespace {

constexpr int kThreads = kWideMathThreads + kGroupThreads;
constexpr int kStaticBytes = 1024;  // the barriers, and the ring's alignment

struct WideLaunch {
  TensorMap weights;
  TensorMap input;
  WideProduct product;
  int slots = 0;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kWeightLoader = kWideMathWarps;
constexpr int kInputLoader = kWideMathWarps + 1;

__device__ void load_weights(const WideLaunch& launch, WideRing& ring) {
  const WideTiling& tiling = launch.product.tiling;
  const std::uint64_t policy = evict_first_policy();
  tiling.for_each_part(cluster_index(), [&](const PairPart& part) {
    BoxCorner corner{tiling.column_tile(part.pair, cluster_member()) * kTileColumns,
                     part.first_step * kStepDepth};
#pragma unroll 1
    for (int step = 0; step < part.steps; ++step, corner.column += kStepDepth)
      ring.load_weights(launch.weights, corner, policy);
  });
}

__device__ void load_inputs(const WideLaunch& launch, WideRing& ring) {
  const WideTiling& tiling = launch.product.tiling;
  prefetch_map(launch.input);
  wait_for_previous_launch();
  tiling.for_each_part(cluster_index(), [&](const PairPart& part) {
    BoxCorner corner{tiling.first_row(part.pair), part.first_step * kStepDepth};
#pragma unroll 1
    for (int step = 0; step < part.steps; ++step, corner.column += kStepDepth)
      ring.load_input(launch.input, corner, step % kClusterBlocks == cluster_member());
  });
}

__device__ TileRows rows_of(const WideProduct& product, int pair) {
  const int first = product.tiling.first_row(pair);
  return {product.tiling.column_tile(pair, cluster_member()), first,
          min(product.tiling.tile_rows, product.epilogue.rows - first)};
}

// The blocks that made a split tile's parts each finish an equal share of its rows, in eights.
__device__ TileRows share_of_split_tile(const WideProduct& product) {
  const WideTiling& tiling = product.tiling;
  const TileRows all = rows_of(product, tiling.split_part(cluster_index()).pair);
  const int split = cluster_index() / tiling.split_pairs;
  const auto start = [&](int share) {
    return min(all.count, ceil_div(all.count, 8) * share / tiling.splits * 8);
  };
  return {all.tile, all.first + start(split), start(split + 1) - start(split)};
}

__device__ void take_notes(const WideProduct& product, WideScratch& scratch) {
  const WideTiling& tiling = product.tiling;
  wait_for_previous_launch();
#pragma unroll 1
  for (int pair = cluster_index(), turn = 0;; pair += tiling.clusters, turn ^= 1) {
    const bool is_whole = pair < tiling.whole_pairs;
    if (!is_whole && !tiling.has_split_part(cluster_index())) return;
    scratch.notes[turn].take(product.epilogue,
                             is_whole ? rows_of(product, pair) : share_of_split_tile(product));
    meet<kWideMathThreads + TileNotes::kTakers>(kNotesTaken);
    if (!is_whole) return;
  }
}

template <typename T>
class MathWarps {
 public:
  __device__ MathWarps(const WideLaunch& launch, WideRing& ring, WideScratch& scratch)
      : product_(launch.product), tiling_(product_.tiling), ring_(ring), scratch_(scratch) {}

  // In the order of for_each_part(), and then the share of the split tile. One loop has it all, so
  // that there is one copy of the epilogue to fetch.
  __device__ __forceinline__ void run() const {
    wait_for_previous_launch();
    const bool has_split = tiling_.has_split_part(cluster_index());
#pragma unroll 1
    for (int pair = cluster_index() - (has_split ? tiling_.clusters : 0), turn = 0;;
         pair += tiling_.clusters) {
      const bool is_share = pair >= tiling_.whole_pairs;
      if (is_share && !has_split) return;
      const PairPart part = tiling_.part(cluster_index(), pair);
      const TileRows rows = is_share ? share_of_split_tile(product_) : rows_of(product_, part.pair);
      // Only those in use are set. Clearing all puts hundreds of instructions beside each width's
      // loop, and a launch waits for every one that it fetches.
      WideSums sums;
      if (is_share) {
        add_parts(rows, sums);
      } else {
        multiply<kFewestTileRows, kMostTileRows>(sums, part.steps);
      }
      if (pair < 0) {
        hand_over_part(rows, sums);
        continue;
      }
      meet<kWideMathThreads + TileNotes::kTakers>(kNotesTaken);
      WideEpilogue<T>(product_.epilogue, rows, scratch_.notes[turn], scratch_).run(sums);
      turn ^= 1;
      if (is_share) return;
    }
  }

 private:
  // Of a thread's sums for 8 rows. The same thread of another block takes them over.
  static constexpr int kGroupWords = 8 * kTileColumns;

  // wgmma's width is part of its text, so each has a loop of its own.
  template <int kLeast, int kMost>
  __device__ __forceinline__ void multiply(WideSums& sums, int steps) const {
    constexpr int kMiddle = (kLeast + kMost) / 16 * 8;
    if constexpr (kLeast == kMost) {
      ring_.multiply<T, kLeast>(sums, steps);
    } else if (tiling_.tile_rows <= kMiddle) {
      multiply<kLeast, kMiddle>(sums, steps);
    } else {
      multiply<kMiddle + 8, kMost>(sums, steps);
    }
  }

  __device__ std::uint32_t* words_of(int block, int row) const {
    return product_.parts + ((block * tiling_.tile_rows + row) * kTileColumns + thread_index() * 4);
  }

  __device__ __forceinline__ void hand_over_part(const TileRows& rows, const WideSums& sums) const {
    std::uint32_t* to = words_of(block_index(), 0);
#pragma unroll
    for (int i = 0; i < kMostTileRows / 8; ++i) {
      if (i * 8 >= rows.count) return;
      hand_over(to + std::ptrdiff_t{i} * kGroupWords, sums[i]);
    }
  }

  // In the order of their depths, with as many loads in flight as the registers hold. A share is at
  // most half of a tile.
  __device__ __forceinline__ void add_parts(const TileRows& rows, WideSums& sums) const {
    constexpr int kGroups = 6;
    constexpr int kParts = 3;
    const int blocks = tiling_.split_pairs * kClusterBlocks;
#pragma unroll
    for (int first = 0; first < kMostTileRows / 16; first += kGroups) {
      const int groups = ceil_div(rows.count, 8) - first;
      if (groups <= 0) return;
#pragma unroll
      for (int i = 0; i < kGroups; ++i) sums[first + i] = {};
#pragma unroll 1
      for (int split = 0; split < tiling_.splits; split += kParts) {
        HandedFours<kGroups> parts[kParts];
#pragma unroll
        for (int i = 0; i < kParts; ++i) {
          parts[i] = {words_of(modulo(block_index(), blocks) + (split + i) * blocks,
                               modulo(rows.first, tiling_.tile_rows) + first * 8),
                      kGroupWords, split + i < tiling_.splits ? groups : 0};
        }
        take_over(product_.sync, [&](const auto& visit) {
#pragma unroll
          for (auto& part : parts) part.for_each(visit);
        });
#pragma unroll
        for (int i = 0; i < kParts * kGroups; ++i)
          add_scaled(sums[first + i % kGroups], parts[i / kGroups][i % kGroups]);
      }
    }
  }

  const WideProduct& product_;
  const WideTiling& tiling_;
  WideRing& ring_;
  WideScratch& scratch_;
};

#endif

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    wide_product_kernel([[maybe_unused]] const __grid_constant__ WideLaunch launch) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char memory[];
  __shared__ WideRing::Barriers barriers;
  const WideTiling& tiling = launch.product.tiling;
  auto& scratch = *reinterpret_cast<WideScratch*>(memory + launch.slots * wide_slot_bytes(tiling));
  const int warp = uniform_warp_index();
  if (warp == kWeightLoader) prefetch_map(launch.weights);
  if (thread_index() < launch.slots) barriers.initialise(thread_index());
  meet_cluster();
  let_next_launch_start();
  if (warp >= kWideMathWarps) {
    give_up_registers();
    WideRing ring(tiling, launch.slots, memory, barriers);
    if (warp == kWeightLoader) {
      load_weights(launch, ring);
    } else if (warp == kInputLoader) {
      load_inputs(launch, ring);
    } else {
      take_notes(launch.product, scratch);
    }
    leave_cluster();
  } else {
    take_up_registers();
    WideRing ring(tiling, launch.slots, memory, barriers);
    MathWarps<T>(launch, ring, scratch).run();
    leave_cluster();
  }
#else
  __trap();
#endif
}

}  // namespace

GpuCode wide_product_on_gpu(const Rank& rank, const Operands& operands,
                            const WideProduct& product) {
  const WideTiling& tiling = product.tiling;
  const int scratch_bytes = static_cast<int>(sizeof(WideScratch));
  const int room = rank.device_info().shared_memory_per_block - kStaticBytes - scratch_bytes;
  const int slots = std::min(kMaxWideSlots, room / wide_slot_bytes(tiling));
  const auto make_arguments = [=, views = operands.views(tiling.tile_rows)](bool has_tma) {
    return std::tuple(
        WideLaunch{map_tensor(views[0], has_tma), map_tensor(views[1], has_tma), product, slots});
  };
  const Geometry geometry{dim3(tiling.clusters * kClusterBlocks), kThreads,
                          slots * wide_slot_bytes(tiling) + scratch_bytes, tiling.split_pairs > 0,
                          kClusterBlocks};
  return for_element(operands.dtype, [&](auto element) {
    return deferred_kernel_code(rank, wide_product_kernel<decltype(element)>, geometry,
                                make_arguments);
  });
}

}  // namespace draftgraph::kernels
