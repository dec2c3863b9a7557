#include "model/checkpoint/fingerprint.hpp"

#include <numeric>
#include <sstream>

#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/json_file.hpp"

namespace draftgraph {
namespace {

// A large tensor is sampled, since hashing all of it would make every rank read every other's
// shard. Training changes nearly every value of a tensor that it changes at all, but for
// an embedding's or a head's added tokens, which are at its end.
std::size_t hash_of(std::string_view bytes) {
  constexpr std::size_t kSamples = 256;
  constexpr std::size_t kSampleBytes = 4096;
  const std::hash<std::string_view> hash;
  if (bytes.size() <= kSamples * kSampleBytes) return hash(bytes);
  std::size_t whole = hash(bytes.substr(bytes.size() - bytes.size() / 128));
  for (std::size_t i = 0; i < kSamples; ++i) {
    const std::size_t first = (bytes.size() - kSampleBytes) * i / (kSamples - 1);
    whole = whole * 31 + hash(bytes.substr(first, kSampleBytes));
  }
  return whole;
}

// Saving a config again changes these, and nothing reads them.
bool is_about_the_file(const std::string& key) {
  return key.starts_with('_') || key == "transformers_version";
}

}  // namespace

FingerprintedCheckpoint::FingerprintedCheckpoint(Rank& rank, const Checkpoint& model,
                                                 std::string role)
    : rank_(rank),
      model_(model),
      role_(std::move(role)),
      compares_(rank.world_size() > 1 && rank.device_info().holds_data) {
  if (!compares_) return;
  for (const char* file : {"config.json", "generation_config.json"}) compare_file(file);
}

void FingerprintedCheckpoint::compare_file(const std::string& file) const {
  const std::vector<std::string> texts =
      rank_.agree(concat("to compare its ", role_, "'s ", file), read_text(file).value_or("{}"));
  for (int peer = 1; peer < rank_.world_size(); ++peer) {
    if (texts[peer] == texts[0]) continue;
    const auto parsed = [&](int index) {
      return JsonFile(concat("rank ", index, "'s ", file), texts[index]);
    };
    for (const std::string& key : parsed(0).differing_keys(parsed(peer))) {
      if (!is_about_the_file(key)) refuse(concat(quote_text(key), " in ", file), 0, peer);
    }
  }
}

HostTensor FingerprintedCheckpoint::tensor(const std::string& tensor,
                                           const std::vector<std::int64_t>& shape) const {
  HostTensor found = model_.tensor(tensor, shape);
  if (hashes_.contains(tensor)) return found;
  const std::size_t bytes =
      std::accumulate(shape.begin(), shape.end(), size_of(found.dtype), std::multiplies());
  hashes_[tensor] = hash_of({reinterpret_cast<const char*>(found.data.get()), bytes});
  return found;
}

void FingerprintedCheckpoint::compare_weights() const {
  if (!compares_) return;
  std::string mine;
  for (const auto& [tensor, hash] : hashes_) mine += concat(hash, ' ', tensor, '\n');
  const std::vector<std::string> all =
      rank_.agree(concat("to compare its ", role_, "'s weights"), mine);
  // By tensor, its first reader and that one's hash. Not every rank needs every tensor.
  std::map<std::string, std::pair<int, std::size_t>> first_read;
  for (int reader = 0; reader < rank_.world_size(); ++reader) {
    std::istringstream lines(all[reader]);
    std::size_t hash = 0;
    for (std::string tensor; std::getline(lines >> hash >> std::ws, tensor);) {
      const auto& [first, its_hash] = first_read.try_emplace(tensor, reader, hash).first->second;
      if (its_hash != hash) refuse("tensor " + quote_text(tensor), first, reader);
    }
  }
}

void FingerprintedCheckpoint::refuse(const std::string& what, int first, int second) const {
  fail(ErrorCode::InvalidInput, "ranks ", first, " and ", second, " have different ", role_,
       "s: ", what, " differs; give every rank the same files and overrides [rank-mismatch]");
}

}  // namespace draftgraph
