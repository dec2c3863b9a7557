// CUDA's virtual memory, and the registration of host memory. See MemoryDriver for their meaning.
#pragma once

#include <cstddef>

namespace draftgraph::on_cuda {

// Of every card so far. CUDA refuses a size that is not a multiple of its own.
inline constexpr std::size_t kMapUnit = std::size_t{2} << 20;

void* reserve_addresses(int device, std::size_t bytes);
void free_addresses(int device, void* address, std::size_t bytes) noexcept;
void map_memory(int device, void* address, std::size_t bytes);
void unmap_memory(int device, void* address, std::size_t bytes) noexcept;

void register_memory(int device, void* address, std::size_t bytes);
void unregister_memory(int device, void* address) noexcept;

}  // namespace draftgraph::on_cuda
