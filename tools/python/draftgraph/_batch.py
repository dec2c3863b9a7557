"""What a server says about its requests. All of it is read on the device, when the work runs."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Final, NamedTuple

from draftgraph._tensors import Tensor

PADDING_SLOT: Final = -1  # such an entry only fills out a bucket


class Batch(NamedTuple):
    """Requests between two rounds. Each member is [requests]: int32 or int64, or else fp32."""

    slots: Tensor
    positions: Tensor  # of the anchors; the target has run on everything before them
    anchors: Tensor | None = None  # the newest tokens; the verifier needs none
    temperatures: Tensor | None = None  # greedy without them, or below 1e-6
    seeds: Tensor | None = None  # needed with temperatures
    top_k: Tensor | None = None  # these two shape the target's distribution; 0 and 1 are off
    top_p: Tensor | None = None
    rounds: Tensor | None = None  # keys the random draws, in place of the positions
    # Penalties, on the target's logits before its temperature.
    repetition_penalties: Tensor | None = None  # 0.001 to 1000, and 1 is off
    presence_penalties: Tensor | None = None  # -100 to 100; for each token that is in the output
    frequency_penalties: Tensor | None = None  # the same, once for each time that it is there
    history: Tensor | None = None  # [slots, any]: each one's tokens, up to and with its anchor
    prompt_lengths: Tensor | None = None  # needed with presence or frequency penalties
    min_p: Tensor | None = None  # 0 to 1, and 0 is off; before top-k and top-p
    # These two change the target's logits first of all.
    logit_bias: Tensor | None = None  # [requests, tokens]
    # [requests, drafts + 1, words], int32: a row may give token t if word t // 32 has bit t % 32
    allowed_tokens: Tensor | None = None


class TargetStep(NamedTuple):
    """One pass of the target, once the server has sampled from it. Its rows are flat: those of one
    request after another."""

    # By row. Rows past those of `positions` are not read.
    taps: Tensor | Sequence[Tensor] | None  # one for each of spec.taps, or all side by side
    tokens: Tensor | None  # that the target ran on; only read if spec.reads_tokens
    positions: Tensor
    slots: Tensor  # by request
    offsets: Tensor  # [requests + 1]: where each one's rows begin, and where the last one's end
    anchors: Tensor  # by slot
    rejected: Tensor | None = None  # by request: how many of its last rows the target did not keep
    sampled: Tensor | None = None  # by request: zero if it has no anchor yet, and so gets no drafts
    temperatures: Tensor | None = None  # by slot; greedy without them
    seeds: Tensor | None = None  # by slot; needed with temperatures
    # No request has more rows than an anchor and its drafts, or reads a page that another fills.
    is_decode: bool = False


class Proposal(NamedTuple):
    """Drafts, and the distribution q that they were drawn from. It may have spare requests."""

    tokens: Tensor  # [requests, drafts]; a negative one ends a request's drafts
    probabilities: Tensor | None = None  # [requests, drafts, any]; None: there was no other choice
    top_ids: Tensor | None = None  # the tokens of a sparse q, in the same shape


class DraftFault(IntEnum):
    """Why a request's results cannot be used. They are still valid token ids."""

    NONE = 0
    LOGITS = 1  # they were NaN, or had no finite maximum
    ANCHOR = 2  # it is not in the vocabulary
    NO_ROOM = 3  # the slot is free or comes twice, or a row had no page or no valid token
    STALLED = 4  # the rank gave up a wait, or the ranks' calls differ; lasts until Rank.reset()
    NO_CONTEXT = 5  # some position before the anchor was never inserted, or its page was lost
    PROPOSAL = 6  # a sampled draft's q is zero, or is no distribution
    SAMPLING = 7  # a setting is NaN or out of its range, or the history does not fit the request
