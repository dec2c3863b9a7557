#include "support/models.hpp"

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "bench/random_values.hpp"

namespace draftgraph::test {
namespace {

using nlohmann::json;

constexpr const char* kData = DRAFTGRAPH_SOURCE_DIR "/tests/data/";

std::shared_ptr<Checkpoint> bundled(const std::string& name) {
  return open_checkpoint(DRAFTGRAPH_SOURCE_DIR "/tools/python/draftgraph/models/" + name);
}

// Drawing a toy's tensors takes longer than all else that an engine does with them.
class Remembering final : public Checkpoint {
 public:
  explicit Remembering(std::shared_ptr<Checkpoint> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  std::optional<std::string> read_text(const std::string& file) const override {
    return inner_->read_text(file);
  }
  bool has_tensor(const std::string& tensor) const override { return inner_->has_tensor(tensor); }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    const std::scoped_lock lock(mutex_);
    HostTensor& known = tensors_[{tensor, shape}];
    if (!known.data) known = inner_->tensor(tensor, shape);
    return known;
  }
  void replace(const std::string& tensor, const std::vector<std::int64_t>& shape,
               std::vector<float> values) {
    const auto kept = std::make_shared<std::vector<float>>(std::move(values));
    tensors_[{tensor, shape}] = {DType::F32,
                                 {kept, reinterpret_cast<const std::byte*>(kept->data())}};
  }

 private:
  std::shared_ptr<Checkpoint> inner_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::string, std::vector<std::int64_t>>, HostTensor> tensors_;
};

const json kToyTarget = json::parse(R"({"architectures": ["Qwen3ForCausalLM"]})");
const json kToyDrafter = json::parse(R"({"architectures": ["Qwen3DSparkModel"],
  "num_target_layers": 1, "target_layer_ids": [0], "block_size": 3, "mask_token_id": 0,
  "markov_rank": 8, "enable_confidence_head": true})");

std::shared_ptr<Remembering> toy(json config, int heads) {
  config.update({{"hidden_size", 8 * heads},
                 {"intermediate_size", 16},
                 {"num_hidden_layers", 1},
                 {"num_attention_heads", heads},
                 {"head_dim", 8},
                 {"vocab_size", kToyVocabulary},
                 {"eos_token_id", {3, 5}}});
  return std::make_shared<Remembering>(bench::make_random_checkpoint(config.dump()));
}

template <typename T>
std::vector<T> joined(const json& head, const json& tail) {
  auto values = head.get<std::vector<T>>();
  for (const json& value : tail) values.push_back(value.get<T>());
  return values;
}

}  // namespace

std::shared_ptr<Checkpoint> bundled_target() { return bundled("tiny-qwen3"); }
std::shared_ptr<Checkpoint> bundled_drafter() { return bundled("tiny-dspark"); }
std::shared_ptr<Checkpoint> toy_target(int heads) { return toy(kToyTarget, heads); }
std::shared_ptr<Checkpoint> toy_drafter(int heads) { return toy(kToyDrafter, heads); }

std::shared_ptr<Checkpoint> opinionated_toy_drafter() {
  std::vector<float> weight(16, 0);  // for the hidden state
  weight.resize(24, 8);              // and for the token's Markov embedding
  const auto drafter = toy(kToyDrafter, 2);
  drafter->replace("confidence_head.proj.weight", {1, 24}, std::move(weight));
  return drafter;
}

std::shared_ptr<Checkpoint> reference_drafter(const std::string& name) {
  return name == "tiny-dspark" ? bundled_drafter() : open_checkpoint(kData + name);
}

std::vector<ReferencePrompt> reference_prompts(const std::string& drafter) {
  const json file = json::parse(std::ifstream(kData + drafter + "-expected.json"));
  std::vector<ReferencePrompt> prompts;
  for (const json& entry : file.at("prompts")) {
    ReferencePrompt& prompt = prompts.emplace_back();
    entry.at("prompt_ids").get_to(prompt.prompt);
    prompt.output = joined<std::int32_t>(entry.at("output_ids"), entry.at("tail_ids"));
    prompt.margins = joined<float>(entry.at("margins"), entry.at("tail_margins"));
    for (const json& stored : entry.at("rounds")) {
      ReferenceRound& one = prompt.rounds.emplace_back();
      stored.at("position").get_to(one.position);
      stored.at("draft_ids").get_to(one.round.draft_ids);
      one.round.confidences = stored.value("confidences", std::vector<float>());
      stored.at("accepted").get_to(one.round.accepted);
      stored.at("draft_margins").get_to(one.draft_margins);
    }
  }
  return prompts;
}

std::vector<Request> mixed_requests(int count) {
  const std::vector<ReferencePrompt> references = reference_prompts();
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    const Sampling sampling{i % 3 == 0 ? 0.0F : 0.9F, i % 2 * 40, i % 3 == 2 ? 0.9F : 1,
                            static_cast<std::uint64_t>(i)};
    requests.push_back({references[i % 6].prompt, 6 + 2 * i, sampling, true});
  }
  return requests;
}

bool Generation::operator==(const Generation& other) const {
  const auto fields = [](const Round& round) {
    return std::tie(round.draft_ids, round.confidences, round.accepted);
  };
  return tokens == other.tokens && finish == other.finish &&
         std::ranges::equal(rounds, other.rounds, {}, fields, fields);
}

std::ostream& operator<<(std::ostream& out, const Generation& generation) {
  for (const std::int32_t token : generation.tokens) out << token << ' ';
  return out << "in " << generation.rounds.size() << " rounds";
}

std::vector<Generation> generate(Engine& engine, const std::vector<Request>& requests,
                                 const std::function<void(const Error&)>& recover,
                                 const std::function<void()>& after_each) {
  std::map<std::int64_t, std::size_t> places;
  for (std::size_t i = 0; i < requests.size(); ++i) places[engine.submit(requests[i])] = i;
  std::vector<Generation> generations(requests.size());
  while (!engine.idle()) {
    std::vector<Progress> step;
    try {
      step = engine.step();
    } catch (const Error& error) {
      if (!recover) throw;
      recover(error);
    }
    for (const Progress& progress : step) {
      Generation& generation = generations[places.at(progress.request)];
      generation.tokens.insert(generation.tokens.end(), progress.tokens.begin(),
                               progress.tokens.end());
      if (progress.round) generation.rounds.push_back(*progress.round);
      generation.finish = progress.finish;
      generation.seed = progress.seed;
      generation.cached_tokens += progress.cached_tokens;
    }
    if (after_each) after_each();
  }
  return generations;
}

}  // namespace draftgraph::test
