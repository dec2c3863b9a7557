#include "draftgraph/drafter.hpp"

#include "common/arguments.hpp"
#include "common/limits.hpp"
#include "draft/draft_runner.hpp"
#include "draft/proposer.hpp"
#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "model/checkpoint/fingerprint.hpp"
#include "model/checkpoint/foreign_target.hpp"
#include "rows/row_admission.hpp"

namespace draftgraph {
namespace {

void check_options(const Rank& rank, const DrafterOptions& options) {
  expect_within("slots", options.slots, 1, kMaxSlots);
  expect_within("max_batch", options.max_batch, 0, kMaxBatch);
  expect_within("max_context", options.max_context, 1, kMaxContext + kMaxDrafts);
  expect_within("kv_tokens", options.kv_tokens, 0, std::numeric_limits<int>::max());
  expect_within("max_insert_rows", options.max_insert_rows, 1, kMaxRows);
  const bool is_half = options.dtype == DType::BF16 || options.dtype == DType::F16;
  if (!is_half && (options.dtype != DType::F32 || !rank.device_info().is_virtual)) {
    fail(ErrorCode::InvalidInput, "dtype must be bf16 or fp16, or fp32 on the CPU model, not ",
         name_of(options.dtype));
  }
}

void check_outputs(const Rank& rank, const DrafterSpec& spec, const DrafterOptions& options) {
  expect_within("filler_token", options.filler_token, -1, spec.vocabulary - 1);
  if (options.logits.rows == 0 && options.logits.columns == 0) return;
  Argument(rank, "logits", options.logits)
      .of_type({DType::F32})
      .of_shape(options.slots * spec.drafts, spec.vocabulary)
      .with_separate_rows();
  if (is_dense(options.distribution) && rank.world_size() > 1) {
    fail(ErrorCode::InvalidInput, "logits takes all of q on every rank, but a dense q is sharded; ",
         "set distribution to top32");
  }
}

// What the ranks' exchanges depend on.
std::string describe_load(const DrafterSpec& spec, const DrafterOptions& options) {
  std::string taps;
  for (const int tap : spec.taps) taps += concat(taps.empty() ? ", taps " : " ", tap);
  return concat("to load a drafter (", spec.method, ", ", spec.drafts, " drafts", taps, ") in ",
                name_of(options.dtype), " with ", options.slots, " slots, batches of ",
                max_batch_of(options), ", inserts of ", options.max_insert_rows,
                " rows and distribution ", name_of(options.distribution));
}

TableSources borrow_vocabulary(Rank& rank, const DrafterConfig& config,
                               const DrafterOptions& options) {
  const DrafterSpec& spec = config.spec;
  const Vocabulary vocabulary(rank, spec.vocabulary, options.vocabulary_shard);
  const auto my_rows = [&](std::string_view name, const Matrix& matrix) -> Matrix {
    if (matrix.rows == 0 && matrix.columns == 0) return {};
    Argument(rank, name, matrix)
        .of_type({options.dtype})
        .of_shape(Argument::kAny, spec.hidden_size)
        .with_aligned_rows();
    const Range rows = vocabulary.find_in(name, matrix.rows);
    return matrix.slice_rows(rows.first, rows.count);
  };
  return {spec.vocabulary, vocabulary.tokens(),
          config.takes_embedding ? my_rows("embedding", options.embedding) : Matrix{},
          config.takes_head ? my_rows("lm_head", options.lm_head) : Matrix{}};
}

}  // namespace

struct Drafter::State {
  std::shared_ptr<Rank> rank;
  DType dtype;
  DraftRunner runner;
  Proposer proposer;

  // Checks them, and returns their rows.
  int count_taps(std::span<const Matrix> taps) const {
    const DrafterSpec& spec = runner.spec();
    return check_taps(*rank, taps, static_cast<int>(spec.taps.size()), spec.hidden_size);
  }

  // Checked, and cut to the rows and parts that the method reads.
  TargetStep accepted(TargetStep step) const {
    check_step(*rank, step, runner.kv().slots(), runner.max_batch());
    const int rows = step.positions.rows;
    if (runner.spec().taps.empty()) {
      step.taps.clear();
    } else {
      count_taps(step.taps);
      Argument(*rank, "taps", step.taps.front()).with_rows_for(rows);
    }
    for (Matrix& tap : step.taps) tap = tap.slice_rows(0, rows);
    if (!runner.spec().reads_tokens) {
      step.tokens = {};
      return step;
    }
    count_tokens(*rank, step.tokens);
    Argument(*rank, "tokens", step.tokens).of_shape(Argument::kAny, 1).with_rows_for(rows);
    step.tokens = step.tokens.slice_rows(0, rows);
    return step;
  }

  KvCache& attached_kv() const {
    if (!runner.kv().awaits_pages()) return runner.kv();
    fail(ErrorCode::Misuse, "this drafter was given page_tokens, so call attach_pages first");
  }

  // Checked here, since its first launch touches nothing that sleeps, and would change the slots.
  void expect_ready(const Recorder& recorder, std::string_view call) const {
    expect_recorder_of(*rank, recorder, "drafter");
    attached_kv();
    if (!runner.space().is_asleep()) return;
    fail(ErrorCode::Misuse, "rank ", rank->index(), ": the drafter is asleep, so it cannot ", call,
         "; wake it first [stale-pointer]");
  }

  KvCache& kv_to_change(std::string_view call) const {
    if (!CaptureContext::active()) return attached_kv();
    fail(ErrorCode::Misuse, "rank ", rank->index(), ": ", call, " takes host values, which every ",
         "replay would repeat; call it outside the capture [frozen-value]");
  }

  KvCache& kv_to_attach() const {
    refuse_during_capture("attaching pages");
    return lent_kv("attach_pages");
  }

  KvCache& lent_kv(std::string_view call) const {
    if (runner.kv().is_lent()) return runner.kv();
    fail(ErrorCode::Misuse, call, " is for the caller's pages; make the drafter with page_tokens");
  }
};

DrafterSpec Drafter::describe(const Checkpoint& checkpoint, const DrafterOptions& options) {
  return read_drafter_config(checkpoint, options).spec;
}

Drafter::Drafter(std::shared_ptr<Rank> rank, const Checkpoint& checkpoint,
                 const DrafterOptions& options) {
  check_options(*rank, options);
  const DrafterConfig config = read_drafter_config(checkpoint, options);
  check_outputs(*rank, config.spec, options);
  if (options.target != nullptr) expect_same_tokens(checkpoint, *options.target);
  rank->agree(describe_load(config.spec, options));
  const FingerprintedCheckpoint own(*rank, checkpoint, "drafter");
  std::optional<FingerprintedCheckpoint> target;
  DrafterOptions compared = options;
  if (options.target != nullptr)
    compared.target = &target.emplace(*rank, *options.target, "target").source();
  DraftRunner runner(WeightLoader(*rank, own.source(), options.dtype, options.pin_host_memory),
                     config, compared, borrow_vocabulary(*rank, config, options));
  own.compare_weights();
  if (target) target->compare_weights();
  state_ = std::make_unique<State>(State{std::move(rank), options.dtype, std::move(runner)});
}

Drafter::~Drafter() = default;

Rank& Drafter::rank() const noexcept { return *state_->rank; }
const DrafterSpec& Drafter::spec() const noexcept { return state_->runner.spec(); }
const std::string& Drafter::transport() const noexcept {
  return state_->runner.workspace().transport();
}
const std::vector<std::string>& Drafter::warnings() const noexcept {
  return state_->runner.warnings();
}
const DraftOutputs& Drafter::outputs() const noexcept { return state_->runner.outputs(); }

// Priming launches nothing that reads a batch, so any integers will do for one.
void Drafter::prime(StreamView stream) {
  const DraftRunner& runner = state_->runner;
  const std::vector<int> sizes = runner.insert_sizes();
  Matrix taps = Matrix::allocate(rank(), state_->dtype, 1, runner.tap_width());
  const Step every_size = [&](Recorder& recorder) {
    // What a proposal takes besides its insert and its draft.
    const kernels::StagedStep staged{1, recorder.scratch(sizeof(Span) * runner.max_batch()),
                                     recorder.scratch(sizeof(Sequence) * runner.max_batch())};
    kernels::stage_step(recorder, {}, 0, staged);
    for (int requests = runner.largest_slice(); requests > 0; --requests) {
      const ScratchScope scope(rank());
      const Matrix any = outputs().faults.slice_rows(0, requests);
      runner.draft(recorder, {any, any, any});
    }
    // What the longest insert takes besides its passes.
    recorder.scratch((sizeof(kernels::Row) + (spec().reads_tokens ? sizeof(std::int32_t) : 0)) *
                     kMaxRows);
    recorder.scratch((sizeof(kernels::Admitted) + sizeof(int)) * runner.max_batch());
    const Matrix any = outputs().faults.slice_rows(0, 1);
    for (const int rows : sizes) {
      const Matrix tokens{any.buffer, DType::I32, rows, 1, 0};
      // A model's attention has one kernel for a few long runs, and another for many short ones.
      for (const int requests : {1, std::min(rows, runner.max_batch())}) {
        if (requests > 1 && !spec().taps.empty()) continue;
        const ScratchScope scope(rank());
        const Matrix each{any.buffer, DType::I32, requests, 1, 0};
        // With no stride they have to be joined first, which takes the most scratch.
        const Matrix apart{taps.buffer, taps.dtype, rows, taps.columns, 0};
        runner.insert(recorder, {&apart, 1},
                      {each, each, {}, requests > 1 ? each : Matrix{}, tokens});
      }
    }
  };
  rank().prime(every_size, stream);
  taps = {};
  rank().barrier();  // so that no peer waits on the device while that is freed
}

int Drafter::page_elements() const {
  return whole_page_elements(state_->lent_kv("page_elements").layout());
}

int Drafter::page_alignment() const {
  state_->lent_kv("page_alignment");
  return kPageAlignment;
}

std::vector<PageLayer> Drafter::page_layers() const {
  const KvCache& kv = state_->lent_kv("page_layers");
  std::vector<PageLayer> layers;
  for (const auto& [group, index] : kv.spec().places) {
    const kernels::CacheGroup& kind = kv.spec().groups[group];
    layers.push_back({kind.shape.heads, kind.shape.head_size, kind.window, group});
  }
  return layers;
}

void Drafter::attach_pages(const Matrix& pages, const Matrix& block_table) {
  KvCache& kv = state_->kv_to_attach();
  kv.borrow(check_pages(kv.page_terms(), pages, block_table));
  state_->proposer.drop_graphs();
}

void Drafter::attach_pages(const LayerPages& pages) {
  KvCache& kv = state_->kv_to_attach();
  kv.borrow(check_pages(kv.page_terms(pages.page_tokens), pages));
  state_->proposer.drop_graphs();
}

bool Drafter::has_room(int positions) const noexcept {
  return state_->runner.kv().has_room(positions);
}

void Drafter::add(StreamView stream, int slot, int positions, int cached) {
  if (cached != 0) state_->lent_kv("cached");
  state_->kv_to_change("add").add(stream, slot, positions, cached);
}

void Drafter::truncate(StreamView stream, int slot, int length) {
  state_->kv_to_change("truncate").truncate(stream, slot, length);
}

void Drafter::release(StreamView stream, int slot) {
  state_->kv_to_change("release").release(stream, slot);
}

void Drafter::insert(Recorder& recorder, const Matrix& taps, const TapRows& rows) {
  insert(recorder, {&taps, 1}, rows);
}

void Drafter::insert(Recorder& recorder, std::span<const Matrix> taps, const TapRows& rows) {
  state_->expect_ready(recorder, "insert");
  const int tap_rows = spec().taps.empty() ? 0 : state_->count_taps(taps);
  const int count = spec().reads_tokens ? count_tokens(rank(), rows.tokens) : tap_rows;
  if (!spec().taps.empty() && count != tap_rows) {
    fail(ErrorCode::InvalidInput, "there are ", count, " tokens, but taps has ", tap_rows, " rows");
  }
  check_tap_rows(rank(), rows, count, state_->runner.max_batch());
  const ScratchScope scope(rank());
  state_->runner.insert(recorder, taps, rows);
}

void Drafter::draft(Recorder& recorder, const Batch& batch) {
  state_->expect_ready(recorder, "draft");
  check_batch(rank(), batch, state_->runner.max_batch());
  Argument(rank(), "anchors", batch.anchors).of_integers();
  const ScratchScope scope(rank());
  state_->runner.draft(recorder, batch);
}

void Drafter::propose(Recorder& recorder, const TargetStep& step) {
  state_->expect_ready(recorder, "propose");
  Proposer::record(recorder, state_->runner, state_->accepted(step));
}

void Drafter::propose(StreamView stream, const TargetStep& step) {
  Recorder recorder(rank(), stream);
  state_->expect_ready(recorder, "propose");
  state_->proposer.run(recorder, state_->runner, state_->accepted(step));
}

void Drafter::capture_proposals() {
  refuse_during_capture("capturing proposals");
  state_->expect_ready(Recorder(rank()), "capture");
  state_->proposer.capture(state_->runner);
}

void Drafter::capture(const GraphKey& key, const Step& step) {
  capture(key, step, rank().stream());
}

void Drafter::capture(const GraphKey& key, const Step& step, StreamView stream) {
  rank().graphs().capture(key, stream, step);
}

void Drafter::replay(const GraphKey& key) { rank().graphs().replay(key); }

void Drafter::sleep() { state_->runner.space().sleep(); }
void Drafter::wake() { state_->runner.space().wake(); }
bool Drafter::is_asleep() const noexcept { return state_->runner.space().is_asleep(); }

void Drafter::check_status() const { rank().check_status(); }
void Drafter::reset() { rank().reset(); }

}  // namespace draftgraph
