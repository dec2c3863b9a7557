#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "draftgraph/export.hpp"
#include "draftgraph/swap_space.hpp"
#include "draftgraph/tensor.hpp"

namespace draftgraph {

// Keeps a model's layers in pinned arenas, and streams them through two fixed slots on the device.
// A copy stream fills one slot while the other is in use, eagerly or inside a graph.
class DRAFTGRAPH_API LayerOffload {
 public:
  static constexpr std::size_t kSmallestOffloadedBuffer = std::size_t{1} << 20;

  // The slots come from `space`, if there is one.
  explicit LayerOffload(Rank& rank, std::optional<SwapSpace> space = {});
  ~LayerOffload();
  LayerOffload(const LayerOffload&) = delete;
  LayerOffload& operator=(const LayerOffload&) = delete;

  // Copies the next layer's weights to the host, so that the caller can drop them. Its `buffers`
  // stay where they are, except that with `offload_buffers` the large ones go too. A layer must not
  // write what has gone. Attach all layers before using any. Returns the layer's number.
  int attach(const Tensors& weights, const Tensors& buffers = {}, bool offload_buffers = false);
  int layers() const noexcept;
  // What is in the layer's arena.
  const Tensors& on_host(int layer) const;
  // All of its tensors, at fixed addresses. They hold that layer only after wait().
  Tensors on_device(int layer);

  // These three only enqueue. A prefetch follows the recorder's work so far, and overwrites the
  // slot of the layer two before. A capture must wait for all that it prefetches.
  void prefetch(Recorder& recorder, int layer);
  void wait(Recorder& recorder, int layer);
  // Calls `body` for each layer in turn, with the next one on its way.
  void run(Recorder& recorder, const std::function<void(int layer)>& body);

  // Brings a layer to the device, to be written in place. Dropping the result undoes that.
  struct Mutation {
    int layer = 0;
    Tensors tensors;
    Buffer arena;  // that it came from
  };
  Mutation mutate(int layer);
  // Waits for the device. A new arena takes the changes and the old one is closed, so graphs that
  // read it are refused until they have been captured again.
  void commit(const Mutation& mutation);
  // Returns every layer on the device, and has none afterwards.
  std::vector<Tensors> detach();

 private:
  class DRAFTGRAPH_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
