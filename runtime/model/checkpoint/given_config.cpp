#include "model/checkpoint/given_config.hpp"

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/generation_config.hpp"
#include "model/checkpoint/key_audit.hpp"

namespace draftgraph {
namespace {

class GivenConfig final : public Checkpoint {
 public:
  // `rest` has all else, and may be null.
  GivenConfig(std::string name, std::string config, std::shared_ptr<Checkpoint> rest,
              std::string file = "config.json")
      : name_(std::move(name)),
        file_(std::move(file)),
        config_(std::move(config)),
        rest_(std::move(rest)) {}

  std::string name() const override { return name_; }
  std::optional<std::string> read_text(const std::string& file) const override {
    if (file == file_) return config_;
    return rest_ ? rest_->read_text(file) : std::nullopt;
  }
  bool has_tensor(const std::string& tensor) const override {
    return rest_ && rest_->has_tensor(tensor);
  }
  std::vector<std::string> tensor_names() const override {
    return rest_ ? rest_->tensor_names() : std::vector<std::string>();
  }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& shape) const override {
    if (rest_) return rest_->tensor(tensor, shape);
    fail(ErrorCode::InvalidInput, name_, ": tensor '", tensor, "' is missing");
  }

 private:
  std::string name_;
  std::string file_;
  std::string config_;
  std::shared_ptr<Checkpoint> rest_;
};

}  // namespace

std::shared_ptr<Checkpoint> config_only(std::string name, std::string config_json) {
  return std::make_shared<GivenConfig>(std::move(name), std::move(config_json), nullptr);
}

std::shared_ptr<Checkpoint> override_config(std::shared_ptr<Checkpoint> checkpoint,
                                            const std::string& json) {
  std::string name = checkpoint->name();
  const JsonFile patch("the config override of " + name, json);
  for (const std::string& key : patch.keys()) {
    if (patch.has(key) && is_for_generation(key) && checkpoint->read_text(kGenerationFile)) {
      fail(ErrorCode::InvalidInput, patch.name(), ": ", quote_text(key), " is read from ",
           kGenerationFile, "; give it in the generation config override");
    }
  }
  std::string config = JsonFile::read(*checkpoint, "config.json").patched(patch);
  return std::make_shared<GivenConfig>(std::move(name), std::move(config), std::move(checkpoint));
}

std::shared_ptr<Checkpoint> override_generation_config(std::shared_ptr<Checkpoint> target,
                                                       const std::string& json) {
  std::string name = target->name();
  const JsonFile patch("the generation config override of " + name, json);
  for (const std::string& key : patch.keys()) {
    if (patch.has(key) && !is_for_generation(key) && key != "eos_token_id") {
      fail(ErrorCode::InvalidInput, patch.name(), ": ", quote_text(key),
           " is not read there; it sets the penalties and eos_token_id, and turns settings off");
    }
  }
  std::string config = read_generation_config(*target).patched(patch);
  return std::make_shared<GivenConfig>(std::move(name), std::move(config), std::move(target),
                                       kGenerationFile);
}

}  // namespace draftgraph
