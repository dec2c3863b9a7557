#include "model/layers/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/limits.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/settings.hpp"

namespace draftgraph {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// `share` of each frequency is slowed down by `factor`, and the rest is kept.
template <typename Share>
void stretch(Rope& rope, double factor, const Share& share) {
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double slowed = std::clamp<double>(share(i), 0, 1);
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] * (slowed / factor + 1 - slowed));
  }
}

void scale_as_llama3(Rope& rope, const Settings& scaling, int trained_positions) {
  const double low = scaling.positive_number({"low_freq_factor"});
  const double high = scaling.positive_number({"high_freq_factor"});
  if (high < low) scaling.find({"high_freq_factor"}).refuse("must not be below low_freq_factor");
  stretch(rope, scaling.positive_number({"factor"}), [&](std::size_t i) {
    const double turns = trained_positions * double{rope.frequencies[i]} / kTurn;
    return turns >= high ? 0 : (high - turns) / (high - low);
  });
}

// arXiv 2309.00071.
void scale_as_yarn(Rope& rope, const Settings& scaling, double theta, int trained_positions,
                   int max_positions) {
  const double factor =
      scaling.positive_number({"factor"}, static_cast<double>(max_positions) / trained_positions);
  const auto size = static_cast<double>(2 * rope.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return size * std::log(trained_positions / (times * kTurn)) / (2 * std::log(theta));
  };
  double first = pair_that_turns(scaling.positive_number({"beta_fast"}, 32));
  double last = pair_that_turns(scaling.positive_number({"beta_slow"}, 1));
  if (scaling.flag({"truncate"}, true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, size - 1);
  const double ramp = first == last ? 0.001 : last - first;
  stretch(rope, factor, [&](std::size_t i) { return (static_cast<double>(i) - first) / ramp; });

  const auto growth = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const auto is_set = [&](const char* key) {
    const auto [place, name] = scaling.find({key});
    return place.is_set(name);
  };
  scaling.ignore({"mscale", "mscale_all_dim"});  // either alone, as in transformers
  const double usual = is_set("mscale") && is_set("mscale_all_dim")
                           ? growth(scaling.positive_number({"mscale"})) /
                                 growth(scaling.positive_number({"mscale_all_dim"}))
                           : growth(1);
  rope.magnitude = static_cast<float>(scaling.positive_number({"attention_factor"}, usual));
  rope.stretched_positions =
      static_cast<int>(std::min<double>(factor * trained_positions, kMaxContext));
}

// People add a scaling under one key and leave "default" under another, so that yields.
JsonKey find_type(const Settings& scaling) {
  std::optional<JsonKey> found;
  for (const JsonFile& place : scaling.places()) {
    for (const char* name : {"type", "rope_type"}) {
      const std::string type = place.text(name, "default");
      if (type == "default" || type == "mrope") continue;  // which for text is the same
      if (found) place.expect_same(name, *found);
      found = JsonKey{place, name};
    }
  }
  return found.value_or(JsonKey{scaling.places().front(), ""});
}

}  // namespace

Rope read_rope(const JsonFile& config, int head_size, int max_positions) {
  // transformers 4 has rope_scaling, and 5 rope_parameters. People add the first to newer files.
  const JsonFile newer = config.object("rope_parameters");
  const JsonFile older = config.is_set("rope_scaling") ? config.object("rope_scaling") : newer;
  const Settings scaling({newer, older});
  const Settings anywhere({config, newer, older});
  const double theta = anywhere.positive_number({"rope_theta"}, 10'000);

  Rope rope{.frequencies = std::vector<float>(head_size / 2), .theta = theta};
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    // In fp32, as transformers computes them.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(head_size);
    rope.frequencies[i] = 1 / std::pow(static_cast<float>(theta), exponent);
  }
  const int trained =
      anywhere.integer({"original_max_position_embeddings"}, 1, kMaxContext, max_positions);
  const JsonKey type_key = find_type(scaling);
  const std::string type = type_key.place.text(type_key.name, "default");
  if (type == "linear") {
    stretch(rope, scaling.positive_number({"factor"}), [](std::size_t) { return 1; });
  } else if (type == "llama3") {
    scale_as_llama3(rope, scaling, trained);
  } else if (type == "yarn") {
    scale_as_yarn(rope, scaling, theta, trained, max_positions);
  } else if (type != "default") {
    type_key.refuse(concat("is ", quote_text(type), ", which ", kUnsupported));
  }
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(rope.frequencies, is_finite) || !is_finite(rope.magnitude)) {
    config.refuse("rope_theta", "and its scaling give no finite rotation");
  }
  return rope;
}

}  // namespace draftgraph
