#include "draftgraph/swap_space.hpp"

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "memory/mapped_chunk.hpp"
#include "memory/packing.hpp"
#include "memory/swap_probe.hpp"

namespace draftgraph {

class SwapSpace::State {
 public:
  State(Rank& rank, bool pin) : rank_(rank.shared_from_this()), pin_(pin) {}

  bool is_asleep() const noexcept { return *asleep_; }

  Buffer allocate(std::size_t bytes, MappedChunk::Use use) {
    refuse_during_capture("allocation");
    if (is_asleep()) fail(ErrorCode::Misuse, "the space is asleep; wake it before allocating");
    if (count_bytes("a buffer", {}, {static_cast<std::int64_t>(bytes)}) == 0) return {};
    Buffer buffer = chunk_for(bytes, std::move(use))->take(*rank_, bytes);
    rank_->synchronize();
    return buffer;
  }

  void sleep() {
    // Past this, every rank has enqueued what its peers' kernels wait for.
    rank_->together("to sleep", [] {});
    const Chunks chunks = is_asleep() ? Chunks() : live_chunks();
    rank_->together("to save its memory", [&] {
      rank_->synchronize();
      rank_->driver()->synchronize_device(rank_->device());
      for (const auto& chunk : chunks) chunk->save(*rank_, pin_);
      rank_->synchronize();
    });
    *asleep_ = true;
    for (const auto& chunk : chunks) chunk->unmap();
    rank_->barrier();
  }

  // One chunk's copy runs while the next is mapped.
  void wake() {
    refuse_during_capture("waking");
    const Chunks chunks = is_asleep() ? live_chunks() : Chunks();
    try {
      rank_->together("to wake", [&] {
        for (const auto& chunk : chunks) chunk->restore(*rank_);
        rank_->synchronize();
      });
    } catch (...) {
      if (!chunks.empty()) rank_->driver()->synchronize_device(rank_->device());
      for (const auto& chunk : chunks) chunk->unmap();
      throw;
    }
    *asleep_ = false;
    for (const auto& chunk : chunks) chunk->finish_restoring();
    rank_->barrier();  // so that no peer waits on the device while that frees
  }

  Buffer host_copy(const Buffer& buffer) {
    for (const auto& chunk : live_chunks()) {
      if (Buffer copy = chunk->host_copy(buffer); !copy.empty()) return copy;
    }
    return {};
  }

 private:
  using Chunks = std::vector<std::shared_ptr<MappedChunk>>;

  Chunks live_chunks() {
    std::erase_if(chunks_, [](const auto& chunk) { return chunk.expired(); });
    Chunks live;
    for (const auto& known : chunks_) {
      if (auto chunk = known.lock()) live.push_back(std::move(chunk));
    }
    return live;
  }

  std::shared_ptr<MappedChunk> chunk_for(std::size_t bytes, MappedChunk::Use use) {
    for (const auto& chunk : live_chunks()) {
      if (chunk->can_take(bytes, use)) return chunk;
    }
    auto chunk = std::make_shared<MappedChunk>(*rank_, bytes, std::move(use), asleep_);
    chunks_.push_back(chunk);
    return chunk;
  }

  std::shared_ptr<Rank> rank_;
  bool pin_;
  std::shared_ptr<std::atomic<bool>> asleep_ = std::make_shared<std::atomic<bool>>();
  std::vector<std::weak_ptr<MappedChunk>> chunks_;  // their buffers own them
};

SwapSpace::SwapSpace(Rank& rank, bool pin_host_memory)
    : state_(std::make_shared<State>(rank, pin_host_memory)) {}

Buffer SwapSpace::allocate(std::size_t bytes, Purpose purpose, Contents contents) const {
  return state_->allocate(bytes, {purpose, contents});
}

Buffer SwapSpace::allocate_pool(std::size_t bytes, Purpose purpose,
                                std::function<std::vector<Buffer>(const Buffer&)> in_use) const {
  return state_->allocate(bytes, {purpose, Contents::Changing, std::move(in_use)});
}

void SwapSpace::sleep() const { state_->sleep(); }
void SwapSpace::wake() const { state_->wake(); }
bool SwapSpace::is_asleep() const noexcept { return state_->is_asleep(); }

Buffer SwapProbe::host_copy(const SwapSpace& space, const Buffer& buffer) {
  return space.state_->host_copy(buffer);
}

}  // namespace draftgraph
