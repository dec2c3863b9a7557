#pragma once

#include "memory/allocation.hpp"
#include "model/objects.hpp"

namespace draftgraph::mock {

class Model;

// The calls that begin and end an allocation's life.
class Allocator {
 public:
  explicit Allocator(Model& model) : model_(model) {}

  void* allocate(Call& call, AllocationKind kind, int device, std::size_t bytes);
  // Not subject to capture, since CUDA does it when it loads a module.
  void* allocate_variable(Call& call, AllocationKind kind, std::size_t bytes);
  // Waits for the device first, unless the memory is stream-ordered.
  void free(Call& call, void* address, bool on_host);
  void free_all_on(Call& call, int device);

  // Virtual memory: addresses that stay while the memory behind them comes and goes.
  void* reserve(Call& call, int device, std::size_t bytes);
  void unreserve(void* address);
  void map(Call& call, void* address, std::size_t bytes);
  void unmap(Call& call, void* address);

  void register_host(Call& call, int device, void* address, std::size_t bytes);
  void unregister_host(Call& call, void* address);

  // `device` defaults to the stream's.
  void* allocate_in_order(Call& call, Handle stream, std::size_t bytes, std::optional<int> device);
  void free_in_order(Call& call, Handle stream, void* address);

  // The work of those two, which is also a graph's node.
  WorkPtr allocate_work(Call& call, AllocationKind kind, int device, std::size_t bytes);
  WorkPtr free_work(Call& call, void* address, bool in_graph);

 private:
  AllocationPtr find_reservation(const void* address) const;
  void* bring_to_life(const AllocationPtr& allocation);
  void release(Call& call, const AllocationPtr& allocation);

  Model& model_;
};

}  // namespace draftgraph::mock
