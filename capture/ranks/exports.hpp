// Memory that other processes have mapped. CUDA leaves it undefined to free that before they have
// closed their mappings, yet ranks let go of objects at times of their own, or die. So no
// destructor meets the peers: an owner only says that it has closed its imports, and frees once all
// have.
#pragma once

#include <chrono>

#include "draftgraph/rank.hpp"
#include "ranks/post.hpp"

namespace draftgraph {

// One rank's part in one Rank::share() between processes.
class SharedMappings {
 public:
  // `post` is for this alone.
  SharedMappings(const Rank& rank, Buffer exported, std::unique_ptr<Post> post);
  ~SharedMappings();
  SharedMappings(const SharedMappings&) = delete;
  SharedMappings& operator=(const SharedMappings&) = delete;

  // The peer's memory, which stays mapped as long as this lives.
  void* import(int device, const std::string& handle);

 private:
  std::shared_ptr<Driver> driver_;
  int peers_;
  Buffer exported_;
  std::unique_ptr<Post> post_;
  std::vector<std::shared_ptr<void>> imports_;
};

// Frees what no peer maps any more, after waiting up to `patience` for them. A free waits for the
// device. The rest is kept for a later call.
void free_unmapped_exports(std::chrono::milliseconds patience = {}) noexcept;

}  // namespace draftgraph
