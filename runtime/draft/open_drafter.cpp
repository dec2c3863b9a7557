#include "draft/drafter_config.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph {
namespace {

constexpr const char* kLookupName = "ngram";

class LookupCheckpoint final : public Checkpoint {
 public:
  std::string name() const override { return kLookupName; }
  std::optional<std::string> read_text(const std::string& file) const override {
    if (file != "config.json") return {};
    return concat(R"({"architectures": [")", kLookupArchitecture, R"("]})");
  }
  bool has_tensor(const std::string& /*tensor*/) const override { return false; }
  HostTensor tensor(const std::string& tensor,
                    const std::vector<std::int64_t>& /*shape*/) const override {
    fail(ErrorCode::InvalidInput, name(), ": tensor '", tensor, "' is missing");
  }
};

}  // namespace

std::shared_ptr<Checkpoint> open_drafter(const std::filesystem::path& folder) {
  if (folder.native() == kLookupName) return std::make_shared<LookupCheckpoint>();
  return open_checkpoint(folder);
}

}  // namespace draftgraph
