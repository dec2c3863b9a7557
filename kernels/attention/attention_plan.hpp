// What attention adds to a RowPlan for one mask: each row's visible keys, and the work list.
#pragma once

#include "attention/work_list.hpp"
#include "draftgraph/rank.hpp"
#include "rows/cache_spec.hpp"

namespace draftgraph::kernels {

// As a stage of a pipeline, attention takes items of this many queries. A prompt's kernel takes
// four times as many.
inline constexpr int kStageQueries = 32;
inline constexpr int kPromptQueries = 128;

// A wide pipeline takes a stage's items, or larger ones where a run would otherwise read its K and
// V twice.
inline constexpr int kMostWideQueries = 64;

// The kernels are compiled for these head sizes, and pad those between.
constexpr int padded_head_size(int size) { return size <= 64 ? 64 : size <= 128 ? 128 : 256; }
// A stage's tile of K and V fills a slot of the ring.
constexpr int stage_tile_keys(int padded_size) { return 4096 / padded_size; }
constexpr int prompt_tile_keys(int padded_size) { return padded_size <= 128 ? 64 : 32; }

// All in scratch. It serves every layer with this mask and these heads.
struct AttentionPlan {
  RowPlan rows;
  WorkShape shape;
  Buffer visible;
  Buffer pieces;
  Buffer merges;
  Matrix out;  // [rows, heads x head_size]; its padding rows have been cleared

  // One of the passes that were planned together.
  AttentionPlan of_pass(int pass) const;
};

// For the kernel that suits these rows. `group` is the query heads for each KV head.
WorkShape shape_work(const RowPlan& rows, const KvShape& kv, int group, int sms);

// No row sees a key from `capacity` on. `rows` may be several passes of `out.rows` rows, all with
// the same padding.
AttentionPlan plan_attention(Recorder& recorder, const RowPlan& rows, const Mask& mask,
                             const WorkShape& shape, int capacity, const Matrix& out);
// The same with the sizes of `kv`, and the rank's SMs.
AttentionPlan plan_attention(Recorder& recorder, const RowPlan& rows, const Mask& mask,
                             const CacheGroup& kv, const Matrix& out);

}  // namespace draftgraph::kernels
