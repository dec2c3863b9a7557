#include "core/words.hpp"

#include <algorithm>
#include <cstring>

#include "core/for_each.hpp"

namespace draftgraph::kernels {

void change_words(Recorder& recorder, const Buffer& to, std::span<const WordChange> changes) {
  while (!changes.empty()) {
    const auto some =
        changes.first(std::min<std::size_t>(changes.size(), WordScatter::kMaxChanges));
    Launch launch{.name = "change_words"};
    WordScatter scatter{launch.writes<std::int32_t>(to)};
    std::ranges::copy(some, scatter.changes.begin());
    launch_for_each(recorder, launch, scatter, static_cast<int>(some.size()));
    changes = changes.subspan(some.size());
  }
}

void write_words(Recorder& recorder, const Buffer& to, std::span<const std::byte> from) {
  std::vector<WordChange> changes(from.size() / sizeof(std::int32_t));
  for (int i = 0; i < std::ssize(changes); ++i) {
    changes[i].index = i;
    std::memcpy(&changes[i].value, &from[i * sizeof(std::int32_t)], sizeof(std::int32_t));
  }
  change_words(recorder, to.slice(0, from.size()), changes);
}

}  // namespace draftgraph::kernels
