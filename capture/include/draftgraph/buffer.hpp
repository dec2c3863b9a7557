#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "draftgraph/driver.hpp"
#include "draftgraph/export.hpp"

namespace draftgraph {

// A range of device or host memory. Copies and slices share the allocation, which is freed with
// the last of them, and never in the middle of the releasing thread's capture.
class DRAFTGRAPH_API Buffer {
 public:
  Buffer() = default;

  // The contents are undefined.
  static Buffer allocate(const std::shared_ptr<Driver>& driver, int device, std::size_t bytes,
                         MemoryKind kind = MemoryKind::Device);
  // Somebody else's memory. Without an `owner`, they keep it alive for as long as it is used.
  static Buffer borrow(void* address, std::size_t bytes, int device,
                       const std::shared_ptr<void>& owner = nullptr,
                       MemoryKind kind = MemoryKind::Device);
  // The same for memory that may be withdrawn. Once `lender` has expired, launches and replays
  // that use it are refused.
  static Buffer borrow_while(const std::weak_ptr<void>& lender, void* address, std::size_t bytes,
                             int device, MemoryKind kind = MemoryKind::Device);

  Buffer slice(std::size_t offset, std::size_t bytes) const;

  template <typename T = std::byte>
  T* data() const noexcept {
    return static_cast<T*>(address_.get());
  }
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  int device() const noexcept { return device_; }
  MemoryKind kind() const noexcept { return kind_; }
  // While it is, launches and replays that use it are refused. See SwapSpace.
  bool is_asleep() const noexcept { return asleep_ != nullptr && *asleep_; }

 private:
  friend struct BufferOrigin;

  std::shared_ptr<void> address_;
  std::size_t size_ = 0;
  int device_ = -1;
  MemoryKind kind_ = MemoryKind::Device;
  std::uint64_t scratch_of_step_ = 0;
  std::optional<std::weak_ptr<void>> lender_;
  const std::atomic<bool>* asleep_ = nullptr;
};

}  // namespace draftgraph
