#include "rows/slot_contexts.hpp"

namespace draftgraph::kernels {

Contexts Contexts::declare(Launch& launch, const SlotContexts& contexts) {
  Contexts view{.lengths = launch.writes<std::int32_t>(contexts.lengths),
                .lost_rows = launch.writes<std::int32_t>(contexts.lost_rows),
                .slots = static_cast<int>(contexts.lengths.size() / sizeof(std::int32_t))};
  if (!contexts.is_lent) return view;
  for (const CacheGroup& group : contexts.cache.groups) {
    view.tables.at(view.lent_groups) = BlockTable::declare(launch, group);
    view.windows.at(view.lent_groups++) = group.window;
  }
  view.stamps = writes<std::uint32_t>(launch, contexts.stamps);
  view.attachments = contexts.attachments;
  view.attachments_now = launch.reads<std::int32_t>(contexts.attachments_on_device);
  return view;
}

}  // namespace draftgraph::kernels
