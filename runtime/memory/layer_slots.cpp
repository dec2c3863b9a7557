#include "memory/layer_slots.hpp"

#include "core/copy.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"

namespace draftgraph {

LayerSlots::Slot LayerSlots::make_slot(Rank& rank, const std::optional<SwapSpace>& space,
                                       std::size_t bytes) {
  return {space ? space->allocate(bytes, Purpose::Weights, Contents::Disposable)
                : rank.allocate(bytes, MemoryKind::Device, Purpose::Weights),
          Event(rank.driver(), rank.device(), "a layer's prefetch")};
}

LayerSlots::LayerSlots(Rank& rank, const std::optional<SwapSpace>& space, std::size_t bytes)
    : rank_(rank),
      slots_{make_slot(rank, space, bytes), make_slot(rank, space, bytes)},
      vacated_(rank.driver(), rank.device(), "a layer's end") {
  if (shares_device(rank)) {
    kernels::load_block_copy(rank);
  } else {
    copies_.emplace(rank.driver(), rank.device());
  }
}

void LayerSlots::fill(Recorder& recorder, int layer, const Buffer& packed) {
  Slot& slot = slots_[layer % 2];
  forget(layer);
  if (copies_) {
    recorder.record(vacated_);
    Recorder copier(rank_, copies_->view());
    copier.wait(vacated_);
    if (!packed.empty()) copier.launch(kernels::copy_by_engine(slot.memory, packed));
    copier.record(slot.filled);
  } else {
    recorder.launch(kernels::copy_blocks(rank_, slot.memory, packed, packed.size(),
                                         std::array{kernels::BlockMove{}}));
  }
  slot.layer = layer;
}

void LayerSlots::wait(Recorder& recorder, int layer) {
  const Slot& slot = slots_[layer % 2];
  if (slot.layer != layer) {
    fail(ErrorCode::Misuse, "layer ", layer, " is not in its slot; prefetch it first");
  }
  if (copies_) return recorder.wait(slot.filled);
  // A kernel may read weights before the one before it has finished, so that must not be the copy.
  recorder.launch(kernels::copy_blocks(rank_, {}, {}, 0, {}));
}

}  // namespace draftgraph
