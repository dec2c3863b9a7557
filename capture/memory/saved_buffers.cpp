#include "memory/saved_buffers.hpp"

namespace draftgraph {

std::string read_bytes(Rank& rank, const Buffer& buffer) {
  std::string bytes(buffer.size(), '\0');
  rank.download(std::as_writable_bytes(std::span(bytes)),
                Buffer::borrow(buffer.data(), buffer.size(), buffer.device()));
  return bytes;
}

void SavedBuffers::save_writes_of(const Launch& launch) {
  for (const auto& [buffer, mode] : launch.accesses) {
    const std::pair<const void*, std::size_t> key(buffer.data(), buffer.size());
    if (mode != AccessMode::Write || saved_.contains(key)) continue;
    saved_[key] = {buffer, read_bytes(rank_, buffer)};
  }
}

void SavedBuffers::restore() const {
  for (const auto& [key, saved] : saved_) {
    rank_.upload(saved.buffer, std::as_bytes(std::span(saved.bytes)));
  }
}

}  // namespace draftgraph
