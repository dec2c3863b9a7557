"""Rejection sampling, on a server's logits."""

from dataclasses import dataclass

from draftgraph import _native
from draftgraph._arguments import int32, of_kind, shard
from draftgraph._batch import Batch, Proposal
from draftgraph._rank import Rank, submit
from draftgraph._refusals import noting_refusals
from draftgraph._streams import StreamLike
from draftgraph._tensors import Array, Tensor


@dataclass(frozen=True)
class VerifierOutputs:
    """By place in the batch. All are the same on every rank, and all but `logprobs` int32."""

    tokens: Array  # [max_batch, max_drafts + 1]: the kept drafts, the next token, and then -1
    counts: Array  # [max_batch]: how many tokens those are; 0 for padding
    next_tokens: Array  # [max_batch]: the next round's anchors
    faults: Array  # [max_batch]: a DraftFault
    # [max_batch, max_drafts + 1, 21]. For each of `tokens`, its own log-probability and then those
    # of the likeliest tokens, as many as were asked for. They are those of the target's
    # distribution before min-p, top-k and top-p, and for a greedy request at temperature 1.
    logprobs: Array
    logprob_ids: Array


class Verifier:
    """What comes out has the target's distribution after all of a Batch's settings, whoever made
    the drafts. Every rank makes the same calls in the same order."""

    def __init__(
        self,
        rank: Rank,
        vocabulary: int,
        max_drafts: int,
        *,
        max_batch: int = 8,
        vocabulary_shard: range | None = None,
        joint_top_p: bool = False,
    ) -> None:
        """Collective. `vocabulary_shard` is the drafter's, if that one's q is dense. With
        `joint_top_p`, top-p is a share of the whole distribution, as in SGLang, and not of what
        min-p and top-k have left, as in vLLM."""

        def make() -> None:
            self._native = _native.Verifier.make(
                rank._native,
                int32("vocabulary", vocabulary),
                int32("max_drafts", max_drafts),
                int32("max_batch", max_batch),
                shard(vocabulary_shard),
                bool(joint_top_p),
            )

        of_kind("rank", rank, Rank)._native.collectively(make)
        self.rank = rank
        each_token = max_batch, max_drafts + 1, self._native.logprobs.columns
        self.outputs = VerifierOutputs(
            Array(rank, self._native.tokens, max_batch, max_drafts + 1),
            Array(rank, self._native.counts, max_batch),
            Array(rank, self._native.next_tokens, max_batch),
            Array(rank, self._native.faults, max_batch),
            Array(rank, self._native.logprobs, *each_token),
            Array(rank, self._native.logprob_ids, *each_token),
        )

    def prime(self, stream: StreamLike | None = None) -> None:
        """Collective. Needed once before a stream other than the rank's own is captured."""
        self._native.prime(self.rank._resolve(stream))

    @noting_refusals
    def verify(
        self,
        batch: Batch,
        logits: Tensor,
        proposal: Proposal | None = None,
        *,
        logprobs: int | None = None,
        stream: StreamLike | None = None,
    ) -> None:
        """`logits` is [requests, drafts + 1, tokens], or that with flat rows. Like a dense q, it
        has the whole vocabulary or this rank's shard, and may be padded. With no proposal it
        samples one token from one row. With `logprobs`, from 0 to 20, it writes each token's
        log-probability and those of that many of the likeliest."""
        drafts = (None, None, None) if proposal is None else of_kind("proposal", proposal, Proposal)
        likeliest = None if logprobs is None else int32("logprobs", logprobs)
        arguments = of_kind("batch", batch, Batch), logits, drafts, likeliest
        submit(self, self._native.verify, stream, *arguments)
