// What a server says about its requests. All of it is device memory, read when the work runs, so
// one graph serves any requests.
#pragma once

#include <cstdint>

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

// Drafts, and the distribution q that they were drawn from. There may be more rows than requests.
struct Proposal {
  Matrix tokens;  // [requests, drafts]
  // [requests x drafts, tokens] in fp32, or like `top_ids`. Empty: each draft was the only choice.
  Matrix probabilities;
  Matrix top_ids;  // [requests x drafts, any], int32; empty when q is dense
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

// A rank's part of a vocabulary that the caller has split. It may run past the end, as padding.
struct VocabularyShard {
  int first = 0;  // a multiple of 4
  int count = 0;  // 0: the library splits the vocabulary itself
};

}  // namespace draftgraph
