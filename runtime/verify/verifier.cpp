#include "draftgraph/verifier.hpp"

#include "common/arguments.hpp"
#include "common/dense_output.hpp"
#include "common/limits.hpp"
#include "common/slices.hpp"
#include "draftgraph/internal/fail.hpp"
#include "exchange/call_check.hpp"
#include "model/layers/vocabulary.hpp"
#include "rows/token_rows.hpp"
#include "sampling/logprobs.hpp"
#include "sampling/verification.hpp"

namespace draftgraph {
namespace {

VerifierOptions agreed(Rank& rank, const VerifierOptions& options) {
  expect_within("vocabulary", options.vocabulary, 1, kMaxVocabulary);
  expect_within("max_drafts", options.max_drafts, 0, kMaxDrafts);
  expect_within("max_batch", options.max_batch, 1, kMaxBatch);
  rank.agree(concat("to make a verifier for ", options.max_batch, " requests of ",
                    options.max_drafts, " drafts among ", options.vocabulary, " tokens",
                    options.joint_top_p ? ", with joint top-p" : ""));
  return options;
}

bool needs_q(const Batch& batch, const Proposal& proposal) {
  return !proposal.probabilities.empty() && !batch.temperatures.empty();
}

// The history is by slot, and so stays whole.
Batch slice_of(Batch batch, Slice slice, int rows_each) {
  for (Matrix* column :
       {&batch.slots, &batch.positions, &batch.anchors, &batch.temperatures, &batch.seeds,
        &batch.top_k, &batch.top_p, &batch.rounds, &batch.repetition_penalties,
        &batch.presence_penalties, &batch.frequency_penalties, &batch.prompt_lengths, &batch.min_p,
        &batch.logit_bias}) {
    *column = column->slice_rows(slice.first, slice.count);
  }
  batch.allowed_tokens =
      batch.allowed_tokens.slice_rows(slice.first * rows_each, slice.count * rows_each);
  return batch;
}

}  // namespace

struct Verifier::State {
  State(std::shared_ptr<Rank> its_rank, const VerifierOptions& given)
      : rank(std::move(its_rank)),
        options(agreed(*rank, given)),
        vocabulary(*rank, options.vocabulary, options.vocabulary_shard),
        largest_slice(std::min(options.max_batch, most_in_primed_slice(options.max_drafts + 1))),
        workspace(*rank, largest_slice * (options.max_drafts + 1), 1),
        outputs{dense_output(*rank, DType::I32, options.max_batch, options.max_drafts + 1),
                dense_output(*rank, DType::I32, options.max_batch, 1),
                dense_output(*rank, DType::I32, options.max_batch, 1),
                dense_output(*rank, DType::I32, options.max_batch, 1),
                dense_output(*rank, DType::F32, options.max_batch * (options.max_drafts + 1),
                             kMaxTopLogprobs + 1),
                dense_output(*rank, DType::I32, options.max_batch * (options.max_drafts + 1),
                             kMaxTopLogprobs + 1)} {}

  Matrix my_columns(std::string_view name, const Matrix& matrix) const {
    const Range columns = vocabulary.find_in(name, matrix.columns);
    return matrix.slice_columns(columns.first, columns.count);
  }

  // Checked against `rows` of logits, and cut to this rank's tokens.
  Batch my_part(Batch batch, int rows) const {
    if (!batch.logit_bias.empty()) batch.logit_bias = my_columns("logit_bias", batch.logit_bias);
    if (batch.allowed_tokens.empty()) return batch;
    Argument(*rank, "allowed_tokens", batch.allowed_tokens).of_shape(rows, Argument::kAny);
    if (std::int64_t{batch.allowed_tokens.columns} * 32 < options.vocabulary) {
      fail(ErrorCode::InvalidInput, "allowed_tokens has ", batch.allowed_tokens.columns,
           " words in a row, which is less than a bit for each of ", options.vocabulary, " tokens");
    }
    return batch;
  }

  // Checked, and cut to these requests and this rank's tokens.
  Proposal my_part(const Proposal& proposal, int requests) const {
    const auto& [tokens, probabilities, top_ids, normalisers] = proposal;
    if (!normalisers.empty() && (probabilities.empty() || !top_ids.empty()))
      fail(ErrorCode::InvalidInput, "normalisers go only with a dense q");
    if (tokens.empty() && probabilities.empty() && top_ids.empty()) return {};
    Argument(*rank, "the drafts' tokens", tokens).of_integers().with_rows_for(requests);
    if (tokens.columns > options.max_drafts) {
      fail(ErrorCode::InvalidInput, "the drafts' tokens has ", tokens.columns,
           " for each request, but the verifier's max_drafts is ", options.max_drafts);
    }
    Proposal part{tokens.slice_rows(0, requests)};
    if (probabilities.empty() && top_ids.empty()) return part;
    // With any other number, its rows could not be those of these drafts.
    const int all_rows = tokens.rows * tokens.columns;
    const int rows = requests * tokens.columns;
    Argument(*rank, "probabilities", probabilities)
        .of_type({DType::F32})
        .of_shape(all_rows, Argument::kAny);
    part.probabilities = probabilities.slice_rows(0, rows);
    if (top_ids.empty()) {
      part.probabilities = my_columns("probabilities", part.probabilities);
      if (!normalisers.empty())
        Argument(*rank, "normalisers", normalisers).of_type({DType::F32}).of_shape(all_rows, 3);
      part.normalisers = normalisers.slice_rows(0, rows);
    } else {
      Argument(*rank, "top_ids", top_ids)
          .of_type({DType::I32})
          .of_shape(all_rows, probabilities.columns);
      part.top_ids = top_ids.slice_rows(0, rows);
    }
    return part;
  }

  void record(Recorder& recorder, const Batch& batch, const Matrix& logits,
              const Proposal& proposal, int logprob_columns) const {
    const int requests = batch.slots.rows;
    const int rows_each = logits.rows / requests;
    kernels::check_same_call(
        recorder, workspace, "verify",
        {requests, rows_each, proposal.top_ids.columns, needs_q(batch, proposal) ? 1 : 0,
         has_penalties(batch) ? 1 : 0, logprob_columns},
        batch);
    for (const Slice slice : cut_into_slices(requests, largest_slice)) {
      const auto part = [&](const Matrix& all, int each) {
        return all.slice_rows(slice.first * each, slice.count * each);
      };
      record_slice(
          recorder, slice_of(batch, slice, rows_each), part(logits, rows_each),
          {part(proposal.tokens, 1), part(proposal.probabilities, rows_each - 1),
           part(proposal.top_ids, rows_each - 1), part(proposal.normalisers, rows_each - 1)},
          slice, logprob_columns);
    }
  }

  void record_slice(Recorder& recorder, const Batch& batch, const Matrix& logits,
                    const Proposal& proposal, Slice slice, int logprob_columns) const {
    const ScratchScope scope(*rank);
    const int requests = slice.count;
    const int rows_each = logits.rows / requests;
    const bool penalises = has_penalties(batch);
    const Matrix floats = kernels::as_aligned_floats(
        recorder, logits, {batch.logit_bias, batch.allowed_tokens, vocabulary.tokens().first},
        penalises);
    const kernels::OpenVerification opened = kernels::open_verification(recorder, batch, proposal);
    const kernels::ShardedLogits mine{floats, opened.sequences, rows_each,
                                      vocabulary.tokens().first, options.vocabulary};
    kernels::RowHistories histories;
    if (penalises) {
      histories = {
          kernels::count_histories(recorder, batch, mine, opened.refusals),
          kernels::lay_out_block(recorder, opened.sequences, requests, opened.proposal.tokens)
              .tokens};
    }
    const Buffer verdicts = recorder.scratch(requests * sizeof(kernels::Verdict));
    const kernels::TargetDistribution target = kernels::find_distribution(
        recorder, workspace, mine, histories, {batch.min_p, options.joint_top_p});
    kernels::judge_drafts(recorder, workspace, target, opened.proposal, verdicts);
    if (needs_q(batch, proposal))
      kernels::check_proposal(recorder, workspace, target, opened.proposal, verdicts);
    kernels::draw_next_token(recorder, workspace, target, opened.proposal, verdicts);
    const auto used = [&](const Matrix& output) {
      return output.slice_rows(slice.first, requests);
    };
    kernels::report_verdicts(recorder, opened, verdicts, workspace.exchange().status().on_device,
                             {used(outputs.tokens), used(outputs.counts), used(outputs.next_tokens),
                              used(outputs.faults)});
    if (logprob_columns == 0) return;
    const int each = options.max_drafts + 1;
    const auto asked = [&](const Matrix& output) {
      return output.slice_rows(slice.first * each, requests * each)
          .slice_columns(0, logprob_columns);
    };
    kernels::find_logprobs(recorder, workspace, mine, used(outputs.tokens),
                           {asked(outputs.logprobs), asked(outputs.logprob_ids), each});
  }

  std::shared_ptr<Rank> rank;
  VerifierOptions options;
  Vocabulary vocabulary;
  int largest_slice;
  kernels::Workspace workspace;
  VerifierOutputs outputs;
};

Verifier::Verifier(std::shared_ptr<Rank> rank, const VerifierOptions& options)
    : state_(std::make_unique<State>(std::move(rank), options)) {}

Verifier::~Verifier() = default;

Rank& Verifier::rank() const noexcept { return *state_->rank; }
const VerifierOutputs& Verifier::outputs() const noexcept { return state_->outputs; }

// Priming launches none of these kernels, so any memory will do for their inputs.
void Verifier::prime(StreamView stream) {
  const auto record = [&](Recorder& recorder, int requests, int drafts, DType dtype) {
    const Matrix any = outputs().counts.slice_rows(0, requests);
    // With this stride even fp32 is copied.
    const int rows = requests * (drafts + 1);
    const int count = state_->vocabulary.tokens().count;
    const Matrix logits{
        Buffer::borrow(any.buffer.data(), size_of(dtype) * (rows + count), rank().device()), dtype,
        rows, count, 1};
    const Matrix tokens = outputs().tokens.slice_rows(0, requests).slice_columns(0, drafts);
    const Batch with_everything{.slots = any,
                                .positions = any,
                                .temperatures = any,
                                .repetition_penalties = any,
                                .history = any};
    state_->record(recorder, with_everything, logits, {tokens}, 1);
    if (drafts == 0) return;
    const int columns = state_->options.vocabulary;
    const Buffer row = Buffer::borrow(any.buffer.data(), sizeof(float) * columns, rank().device());
    state_->record(recorder, with_everything, logits,
                   {tokens, {row, DType::F32, requests * drafts, columns, 0}}, 0);
  };
  const Step every_size = [&](Recorder& recorder) {
    for (int requests = state_->largest_slice; requests > 0; --requests) {
      for (int drafts = state_->options.max_drafts; drafts >= 0; --drafts) {
        record(recorder, requests, drafts, DType::F32);
      }
    }
    for (const DType dtype : {DType::BF16, DType::F16}) record(recorder, 1, 0, dtype);
  };
  rank().prime(every_size, stream);
}

void Verifier::verify(Recorder& recorder, const Batch& batch, const Matrix& logits,
                      const Proposal& proposal, std::optional<int> logprobs) {
  expect_recorder_of(rank(), recorder, "verifier");
  expect_within("logprobs", logprobs.value_or(0), 0, kMaxTopLogprobs);
  const int requests = check_batch(rank(), batch, state_->options.max_batch);
  const Proposal mine = state_->my_part(proposal, requests);
  Argument(rank(), "logits", logits)
      .of_floats()
      .of_shape(requests * (mine.tokens.columns + 1), Argument::kAny);
  state_->record(recorder, state_->my_part(batch, logits.rows),
                 state_->my_columns("logits", logits), mine, logprobs ? *logprobs + 1 : 0);
}

}  // namespace draftgraph
