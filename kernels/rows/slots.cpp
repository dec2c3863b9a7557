#include "rows/slots.hpp"

#include <algorithm>

#include "core/for_each.hpp"

namespace draftgraph::kernels {
namespace {

constexpr const char* kName = "change_slot";

}  // namespace

void reset_slot(Recorder& recorder, const SlotWords& slot, int length,
                std::span<const std::int32_t> blocks) {
  constexpr std::size_t kWord = sizeof(std::int32_t);
  std::size_t done = 0;
  do {
    const auto given = blocks.subspan(done).first(
        std::min<std::size_t>(blocks.size() - done, SlotChange::kMaxBlocks));
    const bool is_last = done + given.size() == blocks.size();
    const std::size_t entries = is_last ? slot.block_table.size() / kWord - done : given.size();
    Launch launch{.name = kName};
    SlotChange change{
        launch.writes<std::int32_t>(slot.length), is_last ? length : kFreeSlot,
        launch.writes<std::int32_t>(slot.lost_rows),
        launch.writes<std::int32_t>(slot.block_table.slice(done * kWord, entries * kWord)),
        static_cast<int>(given.size())};
    std::ranges::copy(given, change.blocks.begin());
    launch_for_each(recorder, launch, change, std::max(1, static_cast<int>(entries)));
    done += given.size();
  } while (done < blocks.size());
}

void shorten_slot(Recorder& recorder, const SlotWords& slot, int length) {
  Launch launch{.name = kName};
  const SlotChange change{launch.writes<std::int32_t>(slot.length), length};
  launch_for_each(recorder, launch, change, 1);
}

}  // namespace draftgraph::kernels
