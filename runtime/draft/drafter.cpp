#include "draftgraph/drafter.hpp"

#include "draft/dspark.hpp"
#include "draftgraph/error.hpp"
#include "model/limits.hpp"

namespace draftgraph {

struct Drafter::State {
  std::shared_ptr<Rank> rank;
  DrafterOptions options;
  DrafterSpec spec;
  std::unique_ptr<DraftMethod> method;

  void expect_own(const Recorder& recorder) const {
    if (&recorder.rank() == rank.get()) return;
    fail(ErrorCode::Misuse, "rank ", rank->index(),
         ": rank ownership: its drafter was given the recorder of another rank, ",
         recorder.rank().index(), " [rank-ownership]");
  }
};

DrafterSpec Drafter::describe(const Checkpoint& checkpoint) {
  return read_dspark_config(checkpoint).spec;
}

Drafter::Drafter(std::shared_ptr<Rank> rank, const Checkpoint& checkpoint,
                 const DrafterOptions& options) {
  expect_within("slots", options.slots, 1, kMaxBatch);
  expect_within("max_context", options.max_context, 1, kMaxContext + kMaxDrafts);
  expect_within("max_insert_rows", options.max_insert_rows, 1, kMaxRows);
  const DSparkConfig config = read_dspark_config(checkpoint);
  auto method =
      std::make_unique<DSpark>(WeightLoader(*rank, checkpoint, options.dtype), config, options);
  state_ = std::make_unique<State>(State{std::move(rank), options, config.spec, std::move(method)});
}

Drafter::~Drafter() = default;

Rank& Drafter::rank() const noexcept { return *state_->rank; }
const DrafterSpec& Drafter::spec() const noexcept { return state_->spec; }
const std::string& Drafter::transport() const noexcept {
  return state_->method->workspace().transport();
}
const DraftOutputs& Drafter::outputs() const noexcept { return state_->method->outputs(); }

bool Drafter::has_room(int positions) const noexcept {
  return state_->method->kv().has_room(positions);
}
void Drafter::add(int slot, int positions) { state_->method->kv().add(slot, positions); }
void Drafter::release(int slot) { state_->method->kv().release(slot); }

void Drafter::insert(Recorder& recorder, const Matrix& taps, const RowLayout& layout) {
  state_->expect_own(recorder);
  expect_within("an insert's row count", layout.rows(), 1, state_->options.max_insert_rows);
  const int width = static_cast<int>(spec().taps.size()) * spec().hidden_size;
  if (taps.dtype != state_->options.dtype || taps.rows != layout.rows() || taps.columns != width) {
    fail(ErrorCode::InvalidInput, "the taps are ", name_of(taps.dtype), " [", taps.rows, ", ",
         taps.columns, "], but should be ", name_of(state_->options.dtype), " [", layout.rows(),
         ", ", width, "]");
  }
  const ScratchScope scope(rank());
  state_->method->insert(recorder, taps, layout);
}

void Drafter::draft(Recorder& recorder, const Buffer& sequences, int batch) {
  state_->expect_own(recorder);
  expect_within("the batch", batch, 1, state_->options.slots);
  const ScratchScope scope(rank());
  state_->method->draft(recorder, sequences, batch);
}

void Drafter::capture(const GraphKey& key, const Step& step) {
  capture(key, step, rank().stream());
}

void Drafter::capture(const GraphKey& key, const Step& step, StreamView stream) {
  rank().graphs().capture(key, stream, step);
}

void Drafter::replay(const GraphKey& key) { rank().graphs().replay(key); }

void Drafter::check_status() const { rank().check_status(); }
void Drafter::reset() { rank().reset(); }

}  // namespace draftgraph
