#include "core/sanitized_ranges.hpp"

// The calls that the compiler itself makes for a range. Each is null without its sanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_loadN(const void*, std::size_t);
[[gnu::weak, gnu::visibility("default")]] void __tsan_read_range(const void*, std::size_t);
[[gnu::weak, gnu::visibility("default")]] void __tsan_write_range(void*, std::size_t);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace draftgraph::kernels {

void sanitize_bounds(const void* address, std::size_t bytes) {
  if (__asan_loadN != nullptr) __asan_loadN(address, bytes);
}

void sanitize_read(const void* address, std::size_t bytes) {
  sanitize_bounds(address, bytes);
  if (__tsan_read_range != nullptr) __tsan_read_range(address, bytes);
}

void sanitize_write(void* address, std::size_t bytes) {
  sanitize_bounds(address, bytes);
  if (__tsan_write_range != nullptr) __tsan_write_range(address, bytes);
}

}  // namespace draftgraph::kernels
