#include "core/clock.hpp"

#include <chrono>

#include "core/portable.hpp"

namespace draftgraph::kernels {

void mark_time(Recorder& recorder, const Buffer& to) {
  Launch launch{.name = "mark_time", .variant = "mark_time"};
  auto* time = launch.writes<std::uint64_t>(to);
  if constexpr (kHasCuda) launch.gpu = mark_time_on_gpu(recorder.rank(), time);
  launch.cpu = {Compute{[time] {
    *time = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }}};
  recorder.launch(launch);
}

}  // namespace draftgraph::kernels
