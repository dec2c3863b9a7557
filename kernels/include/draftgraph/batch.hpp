// What a server says about its requests. All of it is device memory, read when the work runs, so
// one graph serves any requests.
#pragma once

#include <cstdint>
#include <vector>

#include "draftgraph/matrix.hpp"

namespace draftgraph {

// An entry with a negative slot only fills out a bucket, and changes no request's state.
inline constexpr std::int32_t kPaddingSlot = -1;

// Requests between two rounds. Each member is [requests, 1], with any stride. Integers are int32 or
// int64, and the rest fp32. All from `temperatures` on may be empty.
struct Batch {
  Matrix slots;
  Matrix positions;     // of the anchors; the target has run on everything before them
  Matrix anchors;       // the newest tokens
  Matrix temperatures;  // empty, or below 1e-6: greedy
  Matrix seeds;         // needed with temperatures
  Matrix top_k;         // these two shape the target's distribution, and not the drafter's
  Matrix top_p;         // each is off when empty; so is a top_k of 0, and a top_p of 1
  Matrix rounds;        // keys the random draws, so no two rounds may share one; default: positions
  // Penalties, on the target's logits before its temperature. Each is off when empty.
  Matrix repetition_penalties;  // 0.001 to 1000, and 1 is off; for tokens of the prompt or output
  Matrix presence_penalties;    // -100 to 100; subtracted from a token that is in the output
  Matrix frequency_penalties;   // the same, once for each time that it is there
  // Needed with any penalty: [slots, any], each slot's tokens by position, up to and with its
  // anchor.
  Matrix history;
  Matrix prompt_lengths;  // where the output starts; needed with presence or frequency penalties
  // From 0, which is off, to 1. It drops tokens less likely than this fraction of the likeliest,
  // after the temperature and before top-k and top-p.
  Matrix min_p;
  // These two change the target's logits first of all.
  Matrix logit_bias;  // [requests, tokens], with the whole vocabulary or this rank's shard
  // [requests x (drafts + 1), words], int32, as grammar libraries make it: a row may give token t
  // if bit t % 32 of its word t / 32 is set.
  Matrix allowed_tokens;
};

// Which rows of the taps to insert. The first three are [requests, 1] integers, like a Batch's.
struct TapRows {
  Matrix slots;
  Matrix positions;  // of each request's first row
  Matrix counts;     // of its leading rows that the target has committed; empty: all
  // [requests + 1, 1]: where each request's rows begin, and where the last one's end. Without it
  // the rows are shared equally.
  Matrix offsets;
  // Integers in any shape, one for each row: the token that the target ran on there. Only a drafter
  // whose spec says `reads_tokens` needs them.
  Matrix tokens;
};

// One pass of the target, once the server has sampled from it. Its rows are flat: those of one
// request after another. All but the taps have one column, of the types that a Batch has.
struct TargetStep {
  // By row. Rows past those of `positions` are not read.
  std::vector<Matrix> taps;  // one for each of the spec's taps, or one with all side by side
  Matrix tokens;             // that the target ran on; only for a spec with `reads_tokens`
  Matrix positions;

  // By request.
  Matrix slots;
  Matrix offsets;   // where its rows begin; one more entry says where the last one's end
  Matrix rejected;  // how many of its last rows the target did not keep; empty: none
  Matrix sampled;   // zero if it has no anchor yet, as in an unfinished prefill; empty: all have

  // By slot.
  Matrix anchors;
  Matrix temperatures;  // empty: greedy
  Matrix seeds;         // needed with temperatures

  // No request has more rows than an anchor and its drafts, or reads a page that another fills now.
  bool is_decode = false;
};

// Drafts, and the distribution q that they were drawn from. There may be more rows than requests.
struct Proposal {
  Matrix tokens;  // [requests, drafts]; a negative one ends a request's drafts
  // [requests x drafts, tokens] in fp32, or like `top_ids`. Empty: each draft was the only choice.
  Matrix probabilities;
  Matrix top_ids;  // [requests x drafts, any], int32; empty when q is dense
  // [requests x drafts, 3], fp32. If given, a dense `probabilities` holds logits, and each row has
  // a, b and c here: q = exp((logit - a) x b) x c. Where c is zero, the draft was the only choice.
  Matrix normalisers;
};

// Why a request's results cannot be used. They are still valid token ids.
// NOLINTNEXTLINE(performance-enum-size): kernels write it as an int32
enum class DraftFault : std::int32_t {
  None,
  Logits,  // they were NaN, or had no finite maximum
  Anchor,  // it is not in the vocabulary
  // The slot is free, or comes twice. Or some of its rows had no page or an impossible token, which
  // lasts until its release.
  NoRoom,
  // The rank gave up a wait, usually for a peer, or the ranks' calls differ. It lasts until
  // Rank::reset(), and Rank::check_status() says which.
  Stalled,
  NoContext,  // some position before the anchor was never inserted, or its page has been lost
  Proposal,   // a sampled draft's q is zero, or is no distribution
  Sampling,   // a setting is NaN or out of its range, or the history does not fit the request
};
inline constexpr int kDraftFaultKinds = static_cast<int>(DraftFault::Sampling) + 1;

// A rank's part of a vocabulary that the caller has split. It may run past the end, as padding.
struct VocabularyShard {
  int first = 0;  // a multiple of 4
  int count = 0;  // 0: the library splits the vocabulary itself
};

}  // namespace draftgraph
