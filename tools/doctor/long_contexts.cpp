// A kernel divides its work and its shared memory by the context, the batch and the card, so a
// short prompt leaves most of its paths untried.
#include <array>
#include <iomanip>
#include <numeric>
#include <random>

#include "core/scalars.hpp"
#include "core/sequence.hpp"
#include "doctor/checks.hpp"
#include "draftgraph/internal/fail.hpp"

namespace draftgraph::doctor {
namespace {

constexpr int kSlots = 24;
constexpr int kLongest = 1000;
constexpr std::array kBatches{1, 16, kSlots};
// In total variation. Rounding to bf16 gives a few hundredths, and a wrong kernel nearly 1.
constexpr double kMostDistance = 0.15;

int context_of(int slot) { return slot == 0 ? kLongest : 1 + 300 / slot / slot; }

// Gives a slot the same made-up context on any device.
void fill(Drafter& drafter, DType dtype, int slot) {
  Rank& rank = drafter.rank();
  const DrafterSpec& spec = drafter.spec();
  const int rows = context_of(slot);
  const int width = static_cast<int>(spec.taps.size()) * spec.hidden_size;
  const std::vector<std::int32_t> text = clear_prompt().prompt;
  std::vector<std::int32_t> tokens(rows);
  for (int row = 0; row < rows; ++row) tokens[row] = text[(slot + row) % text.size()];
  std::mt19937 random(slot);
  std::vector<float> values(static_cast<std::size_t>(rows) * width);
  for (float& value : values) value = static_cast<float>(random() % 65) / 16 - 2;  // exact in bf16
  std::vector<std::byte> stored(values.size() * size_of(dtype));
  kernels::store_floats(dtype, stored.data(), 0, values);

  const Matrix taps{rank.allocate_copy(stored), dtype, width > 0 ? rows : 0, width, width};
  const Buffer span = rank.allocate_copy(std::vector{Span{slot, 0, rows}});
  const Buffer ids = rank.allocate_copy(tokens);
  drafter.add(rank.stream(), slot);
  Recorder recorder(rank);
  drafter.insert(recorder, taps, as_tap_rows(span, 1, ids, rows));
  rank.synchronize();
}

// The first draft's q, for each request of each batch.
std::vector<std::vector<float>> first_distributions(const Subject& subject, const Checkpoint& model,
                                                    DType dtype) {
  const RankGroup group(subject.driver, {subject.devices.front()});
  Rank& rank = *group.rank(0);
  Drafter drafter(
      group.rank(0), model,
      {.dtype = dtype, .slots = kSlots, .max_context = kLongest + 16, .draft_tokens = 1});
  drafter.prime(rank.stream());
  std::vector<Sequence> sequences;
  for (int slot = 0; slot < kSlots; ++slot) {
    fill(drafter, dtype, slot);
    sequences.push_back(
        {slot, context_of(slot), clear_prompt().prompt[slot], 0, {.temperature = 1}});
  }
  const Buffer records = rank.allocate_copy(sequences);
  const Matrix& q = drafter.outputs().probabilities;
  std::vector<std::vector<float>> rows;
  for (const int batch : kBatches) {
    Recorder recorder(rank);
    drafter.draft(recorder, as_batch(records, batch));
    for (int index = 0; index < batch; ++index) {
      rank.download(std::as_writable_bytes(std::span(rows.emplace_back(q.columns))),
                    q.slice_rows(index, 1).buffer);
    }
    rank.check_status();
  }
  return rows;
}

}  // namespace

std::string check_long_contexts(const Subject& subject, const Subject& reference,
                                const Checkpoint& target, const Checkpoint& drafter) {
  double worst = 0;
  for (const Checkpoint* model : {&target, &drafter}) {
    const auto found = first_distributions(subject, *model, DType::BF16);
    const auto expected = first_distributions(reference, *model, DType::F32);
    for (std::size_t row = 0; row < found.size(); ++row) {
      const double distance =
          std::transform_reduce(found[row].begin(), found[row].end(), expected[row].begin(), 0.0,
                                std::plus(), [](float a, float b) { return std::abs(a - b) / 2; });
      if (!(distance <= kMostDistance)) {
        fail(ErrorCode::Device, model->name(), " gives a distribution that is ", distance,
             " from the CPU model's in total variation, where ", kMostDistance, " is allowed");
      }
      worst = std::max(worst, distance);
    }
  }
  return concat("up to ", kLongest, " tokens and ", kSlots, " requests, within ",
                std::setprecision(2), worst, " of the CPU model");
}

}  // namespace draftgraph::doctor
