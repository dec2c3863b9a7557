// Times the replay of graphs of empty kernels: the work that `draftgraph check` would slow most.
#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

#include "faults/fault.cuh"

namespace {

double median_microseconds(cudaGraphExec_t graph, cudaStream_t stream, int replays,
                           const std::function<void()>& after_each) {
  std::array<double, 15> samples{};
  for (double& sample : samples) {
    const auto began = std::chrono::steady_clock::now();
    for (int done = 0; done < replays; ++done) {
      check(cudaGraphLaunch(graph, stream));
      after_each();
    }
    check(cudaStreamSynchronize(stream));
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - began;
    sample = taken.count() / replays;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

int main(int count, char** arguments) {
  fixed = true;
  cudaStream_t stream = new_stream();
  float* buffer = new_buffer();
  // While a stale graph exists, `check` has to look at every replay.
  if (count > 1 && std::string(arguments[1]) == "beside-a-stale-graph") {
    float* freed = new_buffer();
    capture(stream, [&] { scale<<<1, 1, 0, stream>>>(freed, freed, 0); });
    check(cudaFree(freed));
  }
  cudaEvent_t event = record(stream);
  const auto wait = [&] {
    check(cudaEventRecord(event, stream));
    check(cudaEventSynchronize(event));
  };
  for (const int kernels : {1, 10, 100}) {
    cudaGraphExec_t graph = capture(stream, [&] {
      for (int added = 0; added < kernels; ++added) scale<<<1, 1, 0, stream>>>(buffer, buffer, 0);
    });
    const int replays = 5000 / kernels;
    std::printf("%3d kernels: %7.2f us queued, %7.2f us with an event awaited after each\n",
                kernels, median_microseconds(graph, stream, replays, [] {}),
                median_microseconds(graph, stream, replays, wait));
  }
}
