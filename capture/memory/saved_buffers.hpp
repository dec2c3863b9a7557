#pragma once

#include <map>
#include <string>

#include "draftgraph/rank.hpp"

namespace draftgraph {

// Unlike Rank::download(), it reads scratch too.
std::string read_bytes(Rank& rank, const Buffer& buffer);

// Host copies of what launches write, so that a trial run can be undone.
class SavedBuffers {
 public:
  explicit SavedBuffers(Rank& rank) : rank_(rank) {}

  void save_writes_of(const Launch& launch);
  void restore() const;

 private:
  struct Saved {
    Buffer buffer;
    std::string bytes;
  };

  Rank& rank_;
  std::map<std::pair<const void*, std::size_t>, Saved> saved_;
};

}  // namespace draftgraph
