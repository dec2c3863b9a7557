#include "bench/timing.hpp"

#include <algorithm>

#include "bench/cache_flush.hpp"
#include "bench/random_values.hpp"
#include "common/limits.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::bench {
namespace {

// Collective. Enqueues in bursts behind one untimed repeat, so that the host's launch cost hides
// behind the device's work. Bursts are short, since a rank that fills its queue could block a
// peer's launches.
Times time_each(Rank& rank, int count, const std::function<void()>& enqueue,
                const std::function<void()>& between) {
  constexpr int kBurst = 10;
  Driver& driver = *rank.driver();
  std::vector<Event> starts;
  std::vector<Event> ends;
  for (int i = 0; i < kBurst; ++i) {
    ends.emplace_back(rank.driver(), rank.device());
    starts.push_back(between || i == 0 ? Event(rank.driver(), rank.device()) : ends[i - 1]);
  }
  rank.synchronize();
  rank.barrier();  // nobody waits on the device while a peer still allocates
  Times times;
  while (std::ssize(times) < count) {
    const int burst = std::min(kBurst, count - static_cast<int>(times.size()));
    enqueue();
    for (int i = 0; i < burst; ++i) {
      if (between) between();
      if (between || i == 0) driver.record_event(rank.stream(), starts[i].view());
      enqueue();
      driver.record_event(rank.stream(), ends[i].view());
    }
    rank.synchronize();
    for (int i = 0; i < burst; ++i)
      times.push_back(driver.elapsed_ms(starts[i].view(), ends[i].view()));
  }
  return times;
}

}  // namespace

double median(Times times) {
  if (times.empty()) fail(ErrorCode::Misuse, "no times have no median");
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

Times time_graph(Rank& rank, const Step& step, int replays, const std::function<void()>& between) {
  expect_within("the replay count", replays, 1, 1'000'000);
  rank.prime(step);
  const Graph graph = CaptureContext(rank).capture(rank.stream(), [&] {
    Recorder recorder(rank);
    step(recorder);
  });
  const int warmups = replays / 10;
  Times times = time_each(rank, warmups + replays, [&] { graph.replay(rank.stream()); }, between);
  rank.barrier();  // nobody frees while a peer's kernel still waits
  times.erase(times.begin(), times.begin() + warmups);
  return times;
}

double measure_bandwidth(Rank& rank) {
  const auto best_rate = [&](std::size_t bytes, const std::function<void()>& enqueue) {
    constexpr int kRepeats = 8;
    return static_cast<double>(bytes) /
           (std::ranges::min(time_each(rank, kRepeats, enqueue, {})) / 1000);
  };
  // Far beyond the caches of either kind of device.
  const std::size_t bytes = std::size_t{rank.device_info().is_virtual ? 64U : 1024U} << 20;
  const Buffer from = rank.allocate(bytes);
  const Buffer to = rank.allocate(bytes);
  fill_random(rank, from, DType::BF16);
  const double copying = best_rate(
      2 * bytes, [&] { rank.driver()->copy(rank.stream(), to.data(), from.data(), bytes); });
  if (rank.device_info().is_virtual) return copying;
  // On some H100s a copy is slower than the kernels' reads, which would put a floor above its row.
  const CacheFlush flush(rank);
  return std::max(copying, best_rate(flush.bytes(), [&] { flush.enqueue(); }));
}

}  // namespace draftgraph::bench
