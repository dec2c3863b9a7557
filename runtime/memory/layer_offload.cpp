#include "draftgraph/layer_offload.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "draftgraph/pinned_arena.hpp"
#include "memory/layer_slots.hpp"
#include "memory/packing.hpp"

namespace draftgraph {
namespace {

struct Layer {
  PinnedArena arena;
  Tensors resident;

  // The views lie as pack_into() put them, so that one copy moves all.
  Buffer packed() const { return arena.memory().slice(0, packed_bytes(arena.views())); }
  Tensors with_resident(Tensors offloaded) const {
    offloaded.insert(resident.begin(), resident.end());
    return offloaded;
  }
};

}  // namespace

class LayerOffload::State {
 public:
  State(Rank& rank, std::optional<SwapSpace> space)
      : rank_(rank.shared_from_this()), space_(std::move(space)) {}

  int count() const noexcept { return static_cast<int>(layers_.size()); }

  Layer& at(int layer) {
    if (layer >= 0 && layer < count()) return layers_[layer];
    fail(ErrorCode::InvalidInput, "there is no layer ", layer, "; the layer count is ", count());
  }

  int attach(Tensors offloaded, const Tensors& buffers, bool offload_buffers) {
    if (slots_) fail(ErrorCode::Misuse, "the slots are in use, so attach all layers before any is");
    Tensors resident;
    for (const auto& [name, buffer] : buffers) {
      if (offloaded.contains(name)) {
        fail(ErrorCode::InvalidInput, "'", name, "' is both a weight and a buffer");
      }
      const bool follows = offload_buffers &&
                           count_bytes(name, buffer.type, buffer.shape) >= kSmallestOffloadedBuffer;
      if (follows) {
        offloaded[name] = buffer;
      } else {
        const bool is_there = buffer.buffer.kind() == MemoryKind::Device;
        resident[name] = is_there ? buffer : upload({{name, buffer}}).at(name);
      }
    }
    layers_.push_back({PinnedArena(*rank_, offloaded), std::move(resident)});
    return count() - 1;
  }

  LayerSlots& slots(const Recorder* recorder = nullptr) {
    if (recorder != nullptr && &recorder->rank() != rank_.get()) {
      fail(ErrorCode::Misuse, "rank ", recorder->rank().index(), ": its recorder was given to the ",
           "layers of another rank [rank-ownership]");
    }
    if (slots_) return *slots_;
    std::size_t largest = 0;
    for (const Layer& layer : layers_) largest = std::max(largest, layer.packed().size());
    return slots_.emplace(*rank_, space_, largest);
  }

  Mutation mutate(int index) {
    refuse_during_capture("changing a layer");
    const Layer& layer = at(index);
    expect_no_adopted_graph(layer);
    return {index, upload(layer.with_resident(layer.arena.views())), layer.packed()};
  }

  void commit(const Mutation& mutation) {
    refuse_during_capture("changing a layer");
    Layer& layer = at(mutation.layer);
    if (mutation.arena.data() != layer.packed().data()) {
      fail(ErrorCode::Misuse, "layer ", mutation.layer,
           " has been changed since this change began");
    }
    expect_no_adopted_graph(layer);
    rank_->driver()->synchronize_device(rank_->device());  // the change may be on any stream
    const auto changed = [&](Tensors tensors) {
      for (auto& [name, tensor] : tensors) tensor.buffer = mutation.tensors.at(name).buffer;
      return tensors;
    };
    PinnedArena arena(*rank_, changed(layer.arena.views()));
    copy_tensors(*rank_, layer.resident, changed(layer.resident));
    std::exchange(layer.arena, std::move(arena)).close();
    if (slots_) slots_->forget(mutation.layer);
  }

  std::vector<Tensors> detach() {
    refuse_during_capture("detaching layers");
    std::vector<Tensors> all;
    all.reserve(layers_.size());
    for (const Layer& layer : layers_) expect_no_adopted_graph(layer);
    for (const Layer& layer : layers_) {
      all.push_back(layer.with_resident(upload(layer.arena.views())));
    }
    for (Layer& layer : layers_) layer.arena.close();
    layers_.clear();
    slots_.reset();
    return all;
  }

 private:
  Tensors upload(const Tensors& tensors) const {
    Tensors uploaded = pack_into(
        rank_->allocate(packed_bytes(tensors), MemoryKind::Device, Purpose::Weights), tensors);
    copy_tensors(*rank_, uploaded, tensors);
    return uploaded;
  }

  // CUDA tells of a graph's end a moment after it.
  void expect_no_adopted_graph(const Layer& layer) const {
    for (int waited_ms = 0; is_in_adopted_graph(*rank_, layer.packed()); ++waited_ms) {
      if (waited_ms == 500) {
        fail(ErrorCode::Misuse, "rank ", rank_->index(), ": a graph of the caller's reads this ",
             "layer's arena; drop that graph first, and capture again afterwards [stale-pointer]");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  std::shared_ptr<Rank> rank_;
  std::optional<SwapSpace> space_;
  std::vector<Layer> layers_;
  std::optional<LayerSlots> slots_;
};

LayerOffload::LayerOffload(Rank& rank, std::optional<SwapSpace> space)
    : state_(std::make_unique<State>(rank, std::move(space))) {}

LayerOffload::~LayerOffload() = default;

int LayerOffload::attach(const Tensors& weights, const Tensors& buffers, bool offload_buffers) {
  return state_->attach(weights, buffers, offload_buffers);
}

int LayerOffload::layers() const noexcept { return state_->count(); }
const Tensors& LayerOffload::on_host(int layer) const { return state_->at(layer).arena.views(); }

Tensors LayerOffload::on_device(int layer) {
  const Layer& found = state_->at(layer);
  return found.with_resident(pack_into(state_->slots().memory_for(layer), found.arena.views()));
}

void LayerOffload::prefetch(Recorder& recorder, int layer) {
  const Buffer packed = state_->at(layer).packed();
  state_->slots(&recorder).fill(recorder, layer, packed);
}

void LayerOffload::wait(Recorder& recorder, int layer) {
  state_->at(layer);
  state_->slots(&recorder).wait(recorder, layer);
}

void LayerOffload::run(Recorder& recorder, const std::function<void(int)>& body) {
  for (int layer = 0; layer < layers(); ++layer) {
    if (layer == 0) prefetch(recorder, 0);
    const bool has_next = layer + 1 < layers();
    if (has_next) prefetch(recorder, layer + 1);
    wait(recorder, layer);
    try {
      body(layer);
    } catch (...) {
      // Or that copy could land in the middle of the next replay.
      if (has_next) wait(recorder, layer + 1);
      throw;
    }
  }
}

LayerOffload::Mutation LayerOffload::mutate(int layer) { return state_->mutate(layer); }
void LayerOffload::commit(const Mutation& mutation) { state_->commit(mutation); }
std::vector<Tensors> LayerOffload::detach() { return state_->detach(); }

}  // namespace draftgraph
