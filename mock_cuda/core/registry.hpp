#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "core/status.hpp"

namespace draftgraph::mock {

using Handle = void*;

// Objects of one type by opaque handle. Handles are never reused, so a stale one is refused.
template <typename T>
class Registry {
 public:
  // `tag` keeps the handles of different registries apart.
  Registry(std::uintptr_t tag, Status unknown) : next_(tag << 40), unknown_(unknown) {}

  Handle add(std::shared_ptr<T> object) {
    Handle handle = reinterpret_cast<Handle>(next_ += 16);  // NOLINT(performance-no-int-to-ptr)
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<T> at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) refuse(unknown_, "the handle is not valid");
    return found->second;
  }

  std::shared_ptr<T> take(Handle handle) {
    std::shared_ptr<T> object = at(handle);
    objects_.erase(handle);
    return object;
  }

  template <typename Predicate>
  void erase_if(const Predicate& matches) {
    std::erase_if(objects_, [&](const auto& entry) { return matches(*entry.second); });
  }

  std::size_t size() const { return objects_.size(); }

 private:
  std::uintptr_t next_;
  Status unknown_;
  std::unordered_map<Handle, std::shared_ptr<T>> objects_;
};

}  // namespace draftgraph::mock
