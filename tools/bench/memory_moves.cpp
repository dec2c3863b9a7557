#include "bench/memory_moves.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "draftgraph/block_manager.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/memory_plan.hpp"
#include "model/limits.hpp"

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

std::int64_t bf16_bytes(const std::vector<std::int64_t>& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{2}, std::multiplies());
}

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
  return bf16_bytes({shape.layers, shape.hidden, columns});
}

void save_random_drafter(const ModelShape& shape, const std::filesystem::path& folder) {
  const std::shared_ptr<Checkpoint> drafter = random_drafter(shape);
  const Noting noting(*drafter);
  plan_memory(1, [&](const std::shared_ptr<RankGroup>& group) {
    return std::make_shared<Drafter>(group->rank(0), noting, DrafterOptions{});
  });
  nlohmann::json header;
  std::int64_t end = 0;
  for (const auto& [name, sizes] : noting.shapes) {
    const std::int64_t first = std::exchange(end, end + bf16_bytes(sizes));
    header[name] = {{"dtype", "BF16"}, {"shape", sizes}, {"data_offsets", {first, end}}};
  }
  std::string text = header.dump();
  text.resize(text.size() / 8 * 8 + 8, ' ');
  const std::uint64_t length = text.size();
  std::ofstream file(folder / "model.safetensors", std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << text;
  for (const auto& [name, sizes] : noting.shapes) {
    file.write(reinterpret_cast<const char*>(drafter->tensor(name, sizes).data.get()),
               bf16_bytes(sizes));
  }
  std::ofstream config(folder / "config.json");
  config << drafter->read_text("config.json").value_or("");
  if (!file.flush() || !config.flush()) {
    fail(ErrorCode::InvalidInput, "cannot write ", end, " bytes of weights to ", folder.string());
  }
}

}  // namespace draftgraph::bench
