// The twins spend their time in scalars.cpp, whose loops run tens of times slower if a sanitizer
// checks each element. So that file is compiled without, and has whole ranges checked here.
#pragma once

#include <cstddef>

namespace draftgraph::kernels {

// For device memory: its bounds, and races on it.
void sanitize_read(const void* address, std::size_t bytes);
void sanitize_write(void* address, std::size_t bytes);
// For a twin's own copies, which no other thread sees.
void sanitize_bounds(const void* address, std::size_t bytes);

}  // namespace draftgraph::kernels
