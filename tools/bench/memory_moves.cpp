#include "bench/memory_moves.hpp"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>

#include "common/limits.hpp"
#include "draftgraph/block_manager.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/memory_plan.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph::bench {
namespace {

Times time_repeats(int repeats, const std::function<void()>& work) {
  expect_within("the repeat count", repeats, 1, 1000);
  work();
  Times times;
  for (Stopwatch stopwatch; std::ssize(times) < repeats; times.push_back(stopwatch.lap_ms()))
    work();
  return times;
}

// Notes which tensors a load asks for.
class Noting final : public Checkpoint {
 public:
  explicit Noting(const Checkpoint& inner) : inner_(inner) {}

  std::string name() const override { return inner_.name(); }
  std::optional<std::string> read_text(const std::string& file) const override {
    return inner_.read_text(file);
  }
  bool has_tensor(const std::string& tensor) const override { return inner_.has_tensor(tensor); }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    shapes[tensor] = shape;
    return inner_.tensor(tensor, shape);
  }

  mutable std::map<std::string, std::vector<std::int64_t>> shapes;

 private:
  const Checkpoint& inner_;
};

}  // namespace

Times time_plain_copy(Rank& rank, std::size_t bytes, bool to_device, int repeats) {
  Buffer from = rank.allocate(bytes, MemoryKind::Pinned);
  Buffer to = rank.allocate(bytes);
  if (!to_device) std::swap(from, to);
  return time_repeats(repeats, [&] {
    rank.driver()->copy(rank.stream(), to.data(), from.data(), bytes);
    rank.synchronize();
  });
}

Times time_scattered_copy(Rank& rank, int blocks, int block_bytes, bool to_device, int repeats) {
  expect_within("the block count", blocks, 1, 1 << 20);
  BlockManager manager(rank, {{1, 1, 1, block_bytes}, 2 * blocks, 2 * blocks});
  std::mt19937 generator(block_bytes);
  const auto scattered = [&](Tier tier) {
    std::vector<Block> all = manager.allocate(tier, 2 * blocks, rank.stream());
    std::ranges::shuffle(all, generator);
    return std::vector(all.begin(), all.begin() + blocks);
  };
  const std::vector<Block> from = scattered(to_device ? Tier::Host : Tier::Device);
  const std::vector<Block> to = scattered(to_device ? Tier::Device : Tier::Host);
  return time_repeats(repeats, [&] { manager.copy(from, to, rank.stream()); });
}

std::size_t streamed_bytes(const ModelShape& shape) {
  const int columns = 2 * (shape.heads + shape.kv_heads) * shape.head_size + 3 * shape.mlp;
  return std::int64_t{2} * shape.layers * shape.hidden * columns;
}

void save_random_drafter(const ModelShape& shape, const std::filesystem::path& folder) {
  const std::shared_ptr<Checkpoint> drafter = random_drafter(shape);
  const Noting noting(*drafter);
  plan_memory(1, [&](const std::shared_ptr<RankGroup>& group) {
    return std::make_shared<Drafter>(group->rank(0), noting, DrafterOptions{});
  });
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, sizes] : noting.shapes)
    tensors[name] = StoredTensor::of(drafter->tensor(name, sizes), sizes);
  write_safetensors(folder / "model.safetensors", tensors, {});
  std::ofstream config(folder / "config.json");
  if (!(config << drafter->read_text("config.json").value_or("")).flush()) {
    fail(ErrorCode::InvalidInput, "cannot write a config to ", folder.string());
  }
}

}  // namespace draftgraph::bench
