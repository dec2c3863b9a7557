// Rejection sampling: keeps a prefix of the drafts and draws the next token, so that the tokens
// which come out have exactly the target's distribution p, whatever the drafts' distribution q.
#pragma once

#include "exchange/vote.hpp"
#include "sampling/distribution.hpp"

namespace draftgraph::kernels {

struct Verdict {
  std::int32_t accepted = 0;            // drafts kept
  std::int32_t token = 0;               // the one after them
  DraftFault fault = DraftFault::None;  // of the logits and the q that were used
};

// A proposal has one draft fewer than the target has rows for each sequence, in int32, and a dense
// q has this rank's columns alone. With no drafts it is empty.
using draftgraph::Proposal;

// With `first_rows`, as in RaggedBlock, a sequence has fewer rows, and its later drafts are
// ignored. The logits then have a Sequence for every row.

// Sets `accepted` in a Verdict for each sequence. A draft is kept with probability min(1, p / q).
void judge_drafts(Recorder& recorder, const Workspace& workspace, const TargetDistribution& target,
                  const Proposal& proposal, const Buffer& verdicts, const Buffer& first_rows = {});

// For a q that is not the library's own, between the other two. Sets a fault in the verdict unless
// each q that it rests on is a distribution. The rows must not be ragged.
void check_proposal(Recorder& recorder, const Workspace& workspace,
                    const TargetDistribution& target, const Proposal& proposal,
                    const Buffer& verdicts);

// Completes the verdicts, drawing from max(p - q, 0) after a rejection and from p otherwise.
void draw_next_token(Recorder& recorder, const Workspace& workspace,
                     const TargetDistribution& target, const Proposal& proposal,
                     const Buffer& verdicts, const Buffer& first_rows = {});

// ---- Between accept.cpp and accept.cu.

// Its rows are the sequences. It is a ballot on their first rejections, and then a row reduction
// for their next tokens.
struct Acceptance {
  static constexpr float kRoundingRoom = 0.01F;  // of a q, which may have been made in bf16

  LogitRows logits;
  const RowDistribution* distributions = nullptr;
  Strided<const std::int32_t> tokens;
  Strided<const float> probabilities;
  Strided<const std::int32_t> top_ids;
  int top_count = 0;
  Verdict* verdicts = nullptr;
  int batch = 0;
  int drafts_each = 0;
  const std::int32_t* first_rows = nullptr;
  Strided<const float> normalisers;

  // One position's q. The default is zero everywhere.
  struct DraftRow {
    const float* probabilities = nullptr;
    const std::int32_t* top_ids = nullptr;
    int top_count = 0;
    int only_choice = -1;  // with no probabilities
    // With a factor they are logits, as in Proposal::normalisers.
    float largest = 0;
    float factor = 0;
    float inverse_temperature = 1;

    DRAFTGRAPH_PORTABLE float entry(int i) const {
      if (factor == 0) return probabilities[i];
      return softmax_weight(comparable(probabilities[i]), largest, inverse_temperature) * factor;
    }
    DRAFTGRAPH_PORTABLE float at(int column, int token) const {
      if (probabilities == nullptr) return token == only_choice ? 1 : 0;
      if (top_ids == nullptr) return entry(column);
      for (int i = 0; i < top_count; ++i) {
        if (top_ids[i] == token) return probabilities[i];
      }
      return 0;
    }
  };

  struct Row {
    const float* values;
    int columns;
    int first_token;
    int offset;
    Sequence sequence;
    RowDistribution p;
    DraftRow q;
    float inverse_temperature = 1;  // unused, since only the winner matters

    DRAFTGRAPH_PORTABLE Summary score(int column) const {
      Summary summary;
      if (is_greedy(sequence.sampling)) return summary;
      const Quad quad = load_quad(values, column, columns, -INFINITY);
      if (fmaxf(fmaxf(quad[0], quad[1]), fmaxf(quad[2], quad[3])) < p.floor) return summary;
      const RandomBits bits = draw(sequence, offset, Purpose::NextToken, first_token + column);
      for (int i = 0; i < kTokensPerDraw && column + i < columns; ++i) {
        const int token = first_token + column + i;
        const float chance = p.probability(quad[i], token, sequence.sampling);
        const float residual = chance > 0 ? chance - q.at(column + i, token) : 0;
        if (residual > 0) {
          summary.best = better(summary.best, candidate(logf(residual) + gumbel(bits[i]), token));
        }
      }
      return summary;
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return batch; }
  // Ragged padding may have no row. It borrows one, and its verdict is not used.
  DRAFTGRAPH_PORTABLE int first_row(int index) const {
    if (first_rows == nullptr) return logits.row(index, 0);
    return std::min(first_rows[index], logits.rows() - 1);
  }
  DRAFTGRAPH_PORTABLE int drafts(int index) const {
    if (first_rows == nullptr) return drafts_each;
    return std::max(first_rows[index + 1] - first_rows[index] - 1, 0);
  }
  DRAFTGRAPH_PORTABLE const Sequence& sequence_of(int index) const {
    return logits.sequences[first_rows == nullptr ? index : first_row(index)];
  }

  // Where there is none, the next token comes from p itself.
  DRAFTGRAPH_PORTABLE bool has_draft(int index, int offset) const {
    return offset < drafts(index) && tokens.row(index)[offset] >= 0;
  }

  DRAFTGRAPH_PORTABLE DraftRow draft_row(int index, int offset) const {
    if (!has_draft(index, offset)) return {};
    const int row = index * drafts_each + offset;
    const bool has_logits = normalisers.data != nullptr;
    if (probabilities.data == nullptr || (has_logits && normalisers.row(row)[2] == 0))
      return {.only_choice = tokens.row(index)[offset]};
    if (!has_logits)
      return {probabilities.row(row), top_count > 0 ? top_ids.row(row) : nullptr, top_count};
    return {.probabilities = probabilities.row(row),
            .largest = normalisers.row(row)[0],
            .factor = normalisers.row(row)[2],
            .inverse_temperature = normalisers.row(row)[1]};
  }

  DRAFTGRAPH_PORTABLE int votes() const { return drafts_each; }

  // A rejection is twice its offset, plus one if the draft cannot have been drawn from its q. Only
  // the rank that holds a draft's logit can reject it. All reject an id that nobody holds.
  DRAFTGRAPH_PORTABLE Vote vote(int index, int offset) const {
    if (offset >= drafts(index)) return kNoVote;
    const Vote rejection = 2 * offset;
    const int token = tokens.row(index)[offset];
    if (!logits.owns(token)) return logits.valid_token(token) != token ? rejection : kNoVote;
    const Sequence sequence = sequence_of(index);
    const int row = first_row(index) + offset;
    const int column = token - logits.first_token;
    const float p =
        distributions[row].probability(logits.values.row(row)[column], token, sequence.sampling);
    const float q = is_greedy(sequence.sampling) ? 1 : draft_row(index, offset).at(column, token);
    const bool is_possible = q > 0 && q <= 1 + kRoundingRoom;
    if (!is_possible) return rejection + 1;
    return uniform(draw(sequence, offset, Purpose::Acceptance, 0)[0]) * q < p ? kNoVote : rejection;
  }

  DRAFTGRAPH_PORTABLE void settle(int index, Vote first) const {
    const bool keeps_all = first / 2 >= static_cast<Vote>(drafts(index));
    verdicts[index] = {keeps_all ? drafts(index) : static_cast<int>(first / 2), 0,
                       keeps_all || first % 2 == 0 ? DraftFault::None : DraftFault::Proposal};
  }

  DRAFTGRAPH_PORTABLE Row open(int index) const {
    const int offset = verdicts[index].accepted;
    const int row = first_row(index) + offset;
    return {logits.values.row(row), logits.columns,     logits.first_token,      offset,
            sequence_of(index),     distributions[row], draft_row(index, offset)};
  }

  // Greedy rows draw nothing, and rounding can leave a residual empty. Both take the argmax.
  DRAFTGRAPH_PORTABLE void finish(int index, const Summary& whole) const {
    Verdict& verdict = verdicts[index];
    const RowDistribution* used = distributions + first_row(index);
    const Candidate next = whole.best != 0 ? whole.best : used[verdict.accepted].summary.best;
    verdict.token = logits.valid_token(token_of(next));
    bool valid = true;
    for (int i = 0; i <= verdict.accepted; ++i) valid &= used[i].summary.is_valid();
    if (!valid) verdict.fault = DraftFault::Logits;
  }
};

// A row reduction to the total of each draft's q, which it carries as a normaliser's sum.
struct ProposalMass {
  Acceptance acceptance;
  LogitRows logits;  // only its `columns` count, which are those of q

  struct Row {
    Acceptance::DraftRow q;  // empty if the verdict does not rest on it
    LogitRows target;
    int columns;
    float inverse_temperature = 1;

    // Of a sparse q, only what DraftRow::at() would find on this rank counts.
    DRAFTGRAPH_PORTABLE bool counts(int column) const {
      if (q.top_ids == nullptr) return true;
      bool is_found = target.owns(q.top_ids[column]);
      for (int i = 0; i < column; ++i) is_found &= q.top_ids[i] != q.top_ids[column];
      return is_found;
    }
    DRAFTGRAPH_PORTABLE Summary score(int column) const {
      Summary summary{.max = 0};
      if (q.probabilities == nullptr) return summary;
      for (int i = column; i < column + kTokensPerDraw; ++i) {
        const float chance = i < columns && counts(i) ? q.entry(i) : 0;
        summary.sum += chance >= 0 ? chance : INFINITY;
      }
      return summary;
    }
  };

  DRAFTGRAPH_PORTABLE int rows() const { return acceptance.batch * acceptance.drafts_each; }
  DRAFTGRAPH_PORTABLE bool is_used(int row) const {
    const int index = row / acceptance.drafts_each;
    const int offset = row % acceptance.drafts_each;
    return !is_greedy(acceptance.sequence_of(index).sampling) &&
           offset <= acceptance.verdicts[index].accepted && acceptance.has_draft(index, offset);
  }
  DRAFTGRAPH_PORTABLE Row open(int row) const {
    const int each = acceptance.drafts_each;
    return {is_used(row) ? acceptance.draft_row(row / each, row % each) : Acceptance::DraftRow{},
            acceptance.logits, logits.columns};
  }
  DRAFTGRAPH_PORTABLE void finish(int row, const Summary& whole) const {
    const bool is_one = fabsf(whole.sum - 1) <= Acceptance::kRoundingRoom;
    if (open(row).q.probabilities != nullptr && !is_one)
      acceptance.verdicts[row / acceptance.drafts_each].fault = DraftFault::Proposal;
  }
};

}  // namespace draftgraph::kernels
