#include <algorithm>
#include <bit>
#include <utility>

#include "draftgraph/graph_cache.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {

Buckets Buckets::up_to(int largest) {
  std::vector<int> sizes{largest};
  for (unsigned size = 1; std::cmp_less(size, largest);) {
    sizes.push_back(static_cast<int>(size));
    // From 8 on, half steps keep padding under a third of the bucket.
    size += size < 8 ? size : std::bit_floor(size) / 2;
  }
  return Buckets(std::move(sizes));
}

Buckets::Buckets(std::vector<int> sizes) : sizes_(std::move(sizes)) {
  std::ranges::sort(sizes_);
  sizes_.erase(std::unique(sizes_.begin(), sizes_.end()), sizes_.end());
  if (sizes_.empty() || sizes_.front() < 1) {
    fail(ErrorCode::Misuse, "buckets take one or more positive sizes");
  }
}

int Buckets::fit(int size) const {
  const auto bucket = std::ranges::lower_bound(sizes_, size);
  if (bucket == sizes_.end()) {
    fail(ErrorCode::Misuse, size, " is past the largest bucket, ", sizes_.back());
  }
  return *bucket;
}

}  // namespace draftgraph
