#include "rules/replayed.hpp"

#include "draftgraph/internal/fail.hpp"

namespace draftgraph::rules {

Finding stale_pointer(std::string_view op, const CallSite* issued_at, const CallSite* replayed_at,
                      const MemoryRecord& memory, std::string_view problem) {
  const std::string_view released =
      memory.registered ? "after it was unregistered" : "after it was freed";
  return {
      "stale-pointer",
      concat("'", op, replayed_at != nullptr ? "' in a replayed graph" : "'", " uses ", memory.name,
             " ", problem.empty() ? released : problem, "; ",
             replayed_at != nullptr ? "keep it as long as the graph is replayed, or capture again"
                                    : "order the work within the memory's lifetime"),
      {{"issued by", issued_at},
       {"replayed by", replayed_at},
       {"allocated by", memory.made_at},
       {"released by", memory.freed_at}}};
}

Finding empty_graph(const CallSite* replayed_at, const CallSite* capture_begun_at) {
  return {"empty-graph",
          "a graph is replayed whose capture recorded nothing, so the replay does no work; send "
          "the work to the capturing stream, on its device",
          {{"replayed by", replayed_at}, {"capture begun by", capture_begun_at}}};
}

Finding graph_budget(const CallSite* site, std::string_view shortage, int instantiated_graphs) {
  return {"graph-budget",
          concat(shortage, " beside ", instantiated_graphs,
                 " instantiated graphs; capture fewer shapes, or let them share memory"),
          {{"called", site}}};
}

}  // namespace draftgraph::rules
