#include "draft/config/tap_layers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/limits.hpp"

namespace draftgraph {
namespace {

constexpr std::size_t kMaxTaps = 63;
constexpr const char* kOutputsKey = "target_layer_ids";
constexpr const char* kInputsKey = "aux_hidden_state_layer_ids";
constexpr const char* kEagleKey = "eagle_aux_hidden_state_layer_ids";  // counted both ways

std::vector<int> shifted(std::vector<int> ids, int by) {
  for (int& id : ids) id += by;
  return ids;
}

std::string listed(const std::vector<int>& ids) {
  std::string text;
  for (const int id : ids) text += concat(text.empty() ? "" : ", ", id);
  return text;
}

// The inputs of layers 2, L / 2 and L - 3.
std::vector<int> eagle_default(int layers) { return {1, layers / 2 - 1, layers - 4}; }

// Halves round to even, as in its trainers' Python.
std::vector<int> dflash_default(int layers, int count) {
  if (count == 1) return {layers / 2};
  std::vector<int> ids(count);
  for (int i = 0; i < count; ++i)
    ids[i] = static_cast<int>(std::nearbyint(1 + i * (layers - 4.0) / (count - 1)));
  return ids;
}

bool is_eagle_default(const std::vector<int>& outputs, int layers) {
  return outputs == eagle_default(layers > 0 ? layers : outputs.back() + 4);
}

const char* own_key(const Dialect& dialect) {
  if (dialect.algorithm == Algorithm::Eagle) return kEagleKey;
  return dialect.counts_tap_inputs ? kInputsKey : kOutputsKey;
}

int last_output(const TapQuestion& question) {
  return (question.target_layers > 0 ? question.target_layers : kMaxLayers) - 1;
}

TapLayers read_list(const JsonKey& key, const TapQuestion& question) {
  const bool is_nested = key.path() == concat("eagle_config.", kEagleKey);
  const bool counts_outputs = key.name == kOutputsKey || is_nested;
  const int shift = counts_outputs ? 0 : 1;
  const std::vector<std::int64_t> ids =
      key.place.integers(key.name, shift - 1, last_output(question) + shift);
  if (ids.size() > kMaxTaps) key.refuse(concat("must list 1 to ", kMaxTaps, " layers"));
  const std::vector<int> usual = shifted({ids.begin(), ids.end()}, -shift);

  // Where a trainer does not keep to one way of counting, the default layers give it away.
  const std::vector<int> other = shifted(usual, counts_outputs ? -1 : 1);
  if (key.name != kEagleKey || question.dialect.counts_tap_inputs ||
      !is_eagle_default(other, question.target_layers) || other.back() < -1) {
    return {usual, key.path()};
  }
  return {other,
          key.path(),
          {concat(key.place.name(), ": '", key.name, "' lists EAGLE-3's default layers by their ",
                  counts_outputs ? "inputs" : "outputs", ", so the outputs of layers ",
                  listed(other), " are read, and not those of ", listed(usual),
                  "; the option `taps` overrides that")}};
}

TapLayers default_taps(const Settings& settings, const TapQuestion& question) {
  const int layers = question.target_layers;
  if (layers == 0) return {{}, "default"};
  const JsonKey key{settings.places().front(), own_key(question.dialect)};
  if (layers < 3) key.refuse("is missing, and the default needs a target of 3 layers or more");
  if (key.name != kOutputsKey) return {eagle_default(layers), "default"};
  if (std::cmp_greater(question.draft_layers, kMaxTaps)) key.refuse("is missing");
  return {dflash_default(layers, question.draft_layers), "default"};
}

}  // namespace

TapLayers read_tap_layers(const Settings& settings, const TapQuestion& question) {
  if (!question.given.empty()) {
    settings.ignore({kOutputsKey, kInputsKey, kEagleKey});
    expect_within<std::size_t>("the count of taps", question.given.size(), 1, kMaxTaps);
    for (const int tap : question.given) expect_within("a tap", tap, -1, last_output(question));
    return {{question.given.begin(), question.given.end()}, "caller"};
  }
  // Where a doubt is tolerated the last list counts, and so the dialect's own key comes last.
  std::array names{kOutputsKey, kInputsKey, kEagleKey};
  std::swap(*std::ranges::find(names, own_key(question.dialect)), names.back());
  std::optional<TapLayers> found;
  for (const char* name : names) {
    for (const JsonFile& place : settings.places()) {
      if (!place.has(name) || place.holds(name, "[]")) continue;
      const TapLayers taps = read_list({place, name}, question);
      if (found && taps.outputs != found->outputs) {
        place.doubt(name, concat("means the outputs of layers ", listed(taps.outputs), ", but '",
                                 found->source, "' means those of ", listed(found->outputs),
                                 "; remove one of them, or give the option `taps`"));
      }
      found = taps;
    }
  }
  return found ? *found : default_taps(settings, question);
}

}  // namespace draftgraph
