// Mutates real files. A reader must take each result or refuse it as bad input, and whatever it
// takes must be safe to read. DRAFTGRAPH_FUZZ_CASES asks for a longer run, as under a sanitizer.
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "draft/config/drafter_config.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/safetensors.hpp"

namespace draftgraph::test {
namespace {

using nlohmann::json;
namespace fs = std::filesystem;

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string safetensors_with(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
         std::string(data_bytes, '\1');
}

const json kHeader = json::parse(R"({"__metadata__": {"format": "pt"},
  "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
  "b": {"dtype": "BF16", "shape": [4], "data_offsets": [24, 32]},
  "c": {"dtype": "BOOL", "shape": [8], "data_offsets": [32, 40]}})");

class Fuzz : public testing::Test {
 protected:
  Fuzz() {
    fs::create_directories(folder_);
    write("model.safetensors", safetensors_with(kHeader.dump(), 40));
  }
  ~Fuzz() override { fs::remove_all(folder_); }

  void write(const std::string& file, const std::string& bytes) const {
    std::ofstream(folder_ / file, std::ios::binary) << bytes;
  }
  std::size_t below(std::size_t count) { return random_() % count; }

  // Replaces or drops a few values, at any depth.
  std::string mutate_values(json document) {
    static const json kOdd =
        json::parse(R"([null, true, false, 0, 1, -1, 2, 3, 7, 64, 65, 1025, 65536, 2147483647,
      2147483648, 4294967296, 9223372036854775807, 18446744073709551615, -9223372036854775808, 0.5, 1e-320, 1e308,
      "", "..", "../a", "/a", "a\u0000b", "yarn", "llama3", "rnn", "eagle3", "I64", [], [[]], [0, 0], [-1], {},
      [4294967296, 4294967296], {"a": {}}])");
    for (std::size_t edits = 1 + below(2); edits > 0 && !document.empty(); --edits) {
      json* parent = &document;
      auto item = std::next(parent->begin(), static_cast<std::ptrdiff_t>(below(parent->size())));
      while (item->is_structured() && !item->empty() && below(4) > 0) {
        parent = &*item;
        item = std::next(parent->begin(), static_cast<std::ptrdiff_t>(below(parent->size())));
      }
      if (below(6) == 0) {
        parent->erase(item);
      } else {
        *item = kOdd[below(kOdd.size())];
      }
    }
    return document.dump();
  }

  std::string sometimes_mutate_bytes(std::string bytes) {
    while (!bytes.empty() && below(4) == 0) {
      const std::size_t at = below(bytes.size());
      const std::size_t kind = below(4);
      if (kind == 0) bytes[at] = static_cast<char>(random_());
      if (kind == 1) bytes.resize(at);
      if (kind == 2) bytes.erase(at, below(8));
      if (kind == 3) bytes.insert(at, bytes.substr(below(bytes.size()), below(32)));
    }
    return bytes;
  }

  static void fuzz(const std::function<void()>& one_case) {
    const char* const asked = std::getenv("DRAFTGRAPH_FUZZ_CASES");
    const int cases = asked != nullptr ? std::stoi(asked) : 4000;
    int refused = 0;
    for (int i = 0; i < cases; ++i) {
      try {
        one_case();
      } catch (const Error& error) {
        ASSERT_EQ(error.code(), ErrorCode::InvalidInput) << error.what();
        ++refused;
      }
    }
    // Otherwise the cases do not get past the first check, or never reach one.
    EXPECT_THAT(refused, testing::AllOf(testing::Gt(cases / 50), testing::Lt(cases - cases / 50)));
  }

  void read_every_tensor() const {
    for (const auto& [name, tensor] : list_tensors(folder_)) {
      ASSERT_LE(tensor.bytes, fs::file_size(tensor.file));
      ASSERT_EQ(fs::path(tensor.file).parent_path(), folder_);
      const std::vector<std::byte> copy(tensor.data.get(), tensor.data.get() + tensor.bytes);
      if (tensor.dtype != "F32") continue;
      ASSERT_EQ(copy.size(), std::reduce(tensor.shape.begin(), tensor.shape.end(), std::size_t{4},
                                         std::multiplies()));
    }
  }

  void expect_refused(const std::string& file, const std::string& bytes,
                      const std::string& cause) const {
    write(file, bytes);
    EXPECT_THAT([&] { read_language_model(*open_checkpoint(folder_)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }

  const fs::path folder_ = fs::temp_directory_path() / concat("draftgraph fuzz ", getpid());

 private:
  std::mt19937_64 random_{std::seed_seq::result_type{1}};  // NOLINT(bugprone-random-generator-seed)
};

TEST_F(Fuzz, Safetensors) {
  fuzz([&] {
    write("model.safetensors",
          sometimes_mutate_bytes(safetensors_with(mutate_values(kHeader), 40)));
    read_every_tensor();
  });
}

TEST_F(Fuzz, Index) {
  fs::rename(folder_ / "model.safetensors", folder_ / "one");
  const json index =
      json::parse(R"({"metadata": {"total_size": 40}, "weight_map": {"a": "one", "b": "one"}})");
  fuzz([&] {
    write("model.safetensors.index.json", sometimes_mutate_bytes(mutate_values(index)));
    read_every_tensor();
  });
}

TEST_F(Fuzz, Configs) {
  const fs::path source = DRAFTGRAPH_SOURCE_DIR;
  const fs::path bundled = source / "tools/python/draftgraph/models";
  std::vector<json> seeds;
  for (const fs::path& model :
       {bundled / "tiny-qwen3", bundled / "tiny-dspark", source / "tests/data/tiny-dflash",
        source / "tests/data/tiny-eagle3"}) {
    seeds.push_back(json::parse(contents_of(model / "config.json")));
  }
  for (
      const char* patch :
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 8, "mscale": 1, "mscale_all_dim": 2, "original_max_position_embeddings": 64}})",
       R"({"architectures": ["LlamaForCausalLM"], "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}})",
       R"({"draftgraph_low_rank": {"format_version": 1, "shortlist": 8, "ranks": {"lm_head": 4}}})"}) {
    seeds.emplace_back(json(seeds.front())).update(json::parse(patch));
  }
  seeds.push_back(json::parse(
      R"({"model_type": "gpt2", "n_embd": 192, "n_head": 4, "n_layer": 2, "n_inner": null, "n_positions": 64, "vocab_size": 2048})"));
  for (const char* type : {"dspark", "eagle3"}) {
    seeds.push_back({{"speculators_model_type", type},
                     {"transformer_layer_config", json(seeds[3])},
                     {"aux_hidden_state_layer_ids", {1, 3}},
                     {"block_size", 4},
                     {"mask_token_id", 1},
                     {"markov_rank", 8},
                     {"speculators_config",
                      json::parse(R"({"proposal_methods": [{"speculative_tokens": 3}]})")}});
  }
  const auto target = open_checkpoint(bundled / "tiny-qwen3");
  fuzz([&] {
    write("config.json", sometimes_mutate_bytes(mutate_values(seeds[below(seeds.size())])));
    const auto model = open_checkpoint(folder_);
    const DrafterConfig config =
        read_drafter_config(*model, {.target = below(2) == 0 ? target.get() : nullptr});
    ASSERT_THAT(config.spec.drafts, testing::AllOf(testing::Ge(1), testing::Le(config.rows)));
    for (const LayerSpec& layer : config.decoder.layers) {
      ASSERT_EQ(2 * std::ssize(layer.attention.rope.frequencies), layer.attention.head_size);
    }
  });
}

TEST_F(Fuzz, AbsurdSizesAreRefusedByName) {
  expect_refused("config.json", std::string(1'000'000, '['), "nested more than 64 deep");
  expect_refused("config.json", R"({"model_type": "gpt2", "n_embd": 4000000000})",
                 "'n_embd' takes");
  const auto tensor = [](const std::string& entries) {
    return safetensors_with("{" + entries + "}", 8);
  };
  expect_refused("model.safetensors", std::string(16, '\x7f'), "is not a safetensors file");
  expect_refused(
      "model.safetensors",
      tensor(R"("a": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})"),
      "does not fit its 0 bytes");
  expect_refused(
      "model.safetensors",
      tensor(R"("a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 9223372036854775807]})"),
      "is truncated");
  expect_refused("model.safetensors",
                 tensor(R"("a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
                                                "b": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]})"),
                 "'a' and 'b' overlap");
  fs::remove(folder_ / "model.safetensors");
  for (const std::string path : {"../model.safetensors", "/model.safetensors", "a/b", "..", ""}) {
    expect_refused("model.safetensors.index.json", json{{"weight_map", {{"a", path}}}}.dump(),
                   "must name a file in the same folder");
  }
}

}  // namespace
}  // namespace draftgraph::test
