// Captures a kernel on two ranks: on two GPUs, on one that they share, or on the CPU model.
#include <cstdio>
#include <draftgraph/cpu_driver.hpp>
#include <draftgraph/cuda_driver.hpp>
#include <draftgraph/rank_group.hpp>

using namespace draftgraph;

__global__ void add(int* total, int amount) { *total += amount; }

int main() {
  const int gpus = cuda_device_count();
  RankGroup group(gpus > 0 ? make_cuda_driver() : make_cpu_driver(2), {0, gpus == 1 ? 0 : 1});
  group.run([&](Rank& rank) {
    const Buffer buffer = rank.allocate(sizeof(int));
    const Step step = [&, amount = rank.index() + 1](Recorder& recorder) {
      Launch launch{.name = "add", .variant = "add"};
      int* total = launch.writes<int>(buffer);
      launch.gpu.enqueue = [=](StreamView stream) {
        add<<<1, 1, 0, static_cast<cudaStream_t>(stream.handle)>>>(total, amount);
      };
      launch.cpu = {Compute{[=] { *total += amount; }}};
      recorder.launch(launch);
    };
    rank.prime(step);
    rank.graphs().capture({"add", {1}}, rank.stream(), step);
    for (int i = 0; i < 3; ++i) rank.graphs().replay({"add", {1}});
    int total = 0;
    rank.download(std::as_writable_bytes(std::span(&total, 1)), buffer);
    std::printf("%s: rank %d has %d\n", std::string(group.evidence()).c_str(), rank.index(), total);
  });
}
