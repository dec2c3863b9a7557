#include "bench/draft_step.hpp"

#include <algorithm>

#include "bench/random_checkpoint.hpp"
#include "draftgraph/drafter.hpp"
#include "draftgraph/error.hpp"

namespace draftgraph::bench {
namespace {

constexpr int kChunkRows = 512;

// Back to back, so that the host's launch cost hides behind the device's work.
std::vector<double> time_each(Rank& rank, int warmups, int count,
                              const std::function<void()>& enqueue) {
  Driver& driver = *rank.driver();
  std::vector<Event> marks;
  for (int i = 0; i <= count; ++i) marks.emplace_back(rank.driver(), rank.device());
  for (int i = 0; i < warmups; ++i) enqueue();
  driver.record_event(rank.stream(), marks.front().view());
  for (int i = 1; i <= count; ++i) {
    enqueue();
    driver.record_event(rank.stream(), marks[i].view());
  }
  rank.synchronize();
  std::vector<double> times(count);
  for (int i = 0; i < count; ++i)
    times[i] = driver.elapsed_ms(marks[i].view(), marks[i + 1].view());
  return times;
}

void fill_random(Rank& rank, const Buffer& buffer, std::size_t bytes) {
  const HostTensor values = random_tensor(DType::BF16, bytes / size_of(DType::BF16), 0, 1, 0);
  rank.upload(buffer, {values.data.get(), bytes});
}

// Real K and V, since zeros would run faster.
void fill_context(Drafter& drafter, const Matrix& taps, const DraftStepOptions& options) {
  Rank& rank = drafter.rank();
  const Buffer span = rank.allocate(sizeof(Span));
  const int rows = std::min(options.context, kChunkRows);
  const Step insert = [&](Recorder& recorder) {
    drafter.insert(recorder, taps.slice_rows(0, rows), {span, 1, rows});
  };
  rank.prime(insert);
  for (int slot = 0; slot < options.batch; ++slot) {
    drafter.add(slot, options.context + drafter.spec().drafts);
    for (int start = 0; start < options.context; start += rows) {
      const Span chunk{slot, start, std::min(rows, options.context - start)};
      rank.upload(span, std::as_bytes(std::span(&chunk, 1)));
      Recorder recorder(rank);
      insert(recorder);
    }
  }
}

}  // namespace

std::vector<double> time_draft_step(const std::shared_ptr<Rank>& rank, const Checkpoint& checkpoint,
                                    const DraftStepOptions& options) {
  const DrafterSpec spec = Drafter::describe(checkpoint);
  const int round_rows = spec.drafts + 1;
  if (options.context < round_rows) {
    fail(ErrorCode::InvalidInput, "the context must be at least the ", round_rows,
         " rows that a step inserts");
  }
  const int tap_rows = std::max(kChunkRows, options.batch * round_rows);
  Drafter drafter(rank, checkpoint,
                  {.slots = options.batch,
                   .max_context = options.context + spec.drafts,
                   .max_insert_rows = tap_rows});
  const Matrix taps = Matrix::allocate(*rank, DType::BF16, tap_rows,
                                       static_cast<int>(spec.taps.size()) * spec.hidden_size);
  fill_random(*rank, taps.buffer, taps.buffer.size());
  fill_context(drafter, taps, options);

  std::vector<Span> spans;
  std::vector<Sequence> sequences;
  for (int slot = 0; slot < options.batch; ++slot) {
    spans.push_back({slot, options.context - round_rows, round_rows});
    sequences.push_back({slot,
                         options.context,
                         slot + 1,
                         0,
                         {.temperature = 1, .seed = static_cast<std::uint64_t>(slot)}});
  }
  const RowLayout inserted{rank->allocate_copy(spans), options.batch, round_rows};
  const Buffer batch = rank->allocate_copy(sequences);
  const Step step = [&](Recorder& recorder) {
    drafter.insert(recorder, taps.slice_rows(0, inserted.rows()), inserted);
    drafter.draft(recorder, batch, options.batch);
  };
  const GraphKey key{"draft step", {options.batch, round_rows}};
  rank->prime(step);
  drafter.capture(key, step);
  std::vector<double> times =
      time_each(*rank, options.replays / 10 + 1, options.replays, [&] { drafter.replay(key); });
  rank->graphs().clear();

  std::int32_t invalid = 0;
  rank->download(std::as_writable_bytes(std::span(&invalid, 1)), drafter.outputs().invalid.buffer);
  if (invalid != 0)
    fail(ErrorCode::Device, "the step gave unusable drafts, so its time means nothing");
  return times;
}

double measure_bandwidth(Rank& rank) {
  constexpr int kCopies = 8;
  // Far beyond the caches of either kind of device.
  const std::size_t bytes = std::size_t{rank.device_info().is_virtual ? 64U : 1024U} << 20;
  const Buffer from = rank.allocate(bytes);
  const Buffer to = rank.allocate(bytes);
  fill_random(rank, from, bytes);
  const std::vector<double> times = time_each(
      rank, 1, kCopies, [&] { rank.driver()->copy(rank.stream(), to.data(), from.data(), bytes); });
  return 2 * static_cast<double>(bytes) / (std::ranges::min(times) / 1000);
}

}  // namespace draftgraph::bench
