#include "exchange/call_check.hpp"

namespace draftgraph::kernels {

void check_same_call(Recorder& recorder, const Workspace& workspace, std::string_view call,
                     std::initializer_list<int> sizes, const Batch& batch) {
  if (recorder.rank().world_size() == 1) return;
  std::string description(call);
  for (const int size : sizes) description += ' ' + std::to_string(size);
  const auto signature = static_cast<Vote>(std::hash<std::string>()(description));
  launch_vote(recorder, workspace, "check_same_call", [&](Launch& launch) {
    return CallBallot{signature,
                      workspace.exchange().open_deadline(launch),
                      batch.slots.rows,
                      BatchColumns::declare(launch, batch),
                      {reads<float>(launch, batch.repetition_penalties),
                       reads<float>(launch, batch.presence_penalties),
                       reads<float>(launch, batch.frequency_penalties)},
                      reads<float>(launch, batch.min_p)};
  });
}

}  // namespace draftgraph::kernels
