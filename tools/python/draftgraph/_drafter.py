"""One rank's shard of a draft model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from draftgraph import _native
from draftgraph._arguments import Folder, graph_key, int32, of_kind, one_of, shard
from draftgraph._batch import Batch, DraftFault, Proposal, TargetStep
from draftgraph._capture import on_stream
from draftgraph._models import ConfigOverride, ModelSource, open_foreign_target, tap_list
from draftgraph._rank import Rank, submit
from draftgraph._refusals import not_captured, noting_refusals
from draftgraph._streams import StreamLike
from draftgraph._tensors import Array, Tensor

_DTYPES = {
    "bfloat16": _native.DType.bf16,
    "float16": _native.DType.fp16,
    "float32": _native.DType.fp32,
    **_native.DType.__members__,
}


def dtype_named(dtype: object) -> _native.DType:
    return one_of("dtype", str(dtype).removeprefix("torch."), _DTYPES)


@dataclass(frozen=True)
class DrafterSpec:
    """What a checkpoint needs of its target, and what it gives back."""

    method: str  # dspark, dflash, eagle3, model or ngram
    hidden_size: int  # zero for a method with no taps
    vocabulary: int
    target_layers: int  # zero if it does not matter, or is not known
    taps: tuple[int, ...]  # the target layers whose outputs it reads; -1 is the embedding
    reads_tokens: bool  # so insert() needs `tokens`
    drafts: int  # for each request and round
    spare_positions: int  # that a request needs past its anchor; at least `drafts`
    taps_source: str  # a config key, "caller", or "default" where the config names no layers


def _open(
    name: Folder, config: ConfigOverride | None, taps: list[int], random_weights: bool
) -> _native.Checkpoint:
    return ModelSource(name, config, True, taps, random_weights=bool(random_weights)).open()


def _spec_of(
    checkpoint: _native.Checkpoint,
    target: _native.Checkpoint | None,
    draft_tokens: int,
    taps: list[int],
) -> DrafterSpec:
    spec = _native.describe_drafter(checkpoint, target, int32("draft_tokens", draft_tokens), taps)
    return DrafterSpec(
        spec.method,
        spec.hidden_size,
        spec.vocabulary,
        spec.target_layers,
        tuple(spec.taps),
        spec.reads_tokens,
        spec.drafts,
        spec.spare_positions,
        spec.taps_source,
    )


@dataclass(frozen=True)
class DraftOutputs:
    """By place in the batch. Ranks hold the same bits in all but dense probabilities."""

    tokens: Array  # [max_batch, drafts], int32
    confidences: Array | None  # [max_batch, drafts]; None if the checkpoint has no confidence head
    # q: [max_batch, drafts, this rank's tokens from `first_token` on, or 32]; None with "none"
    probabilities: Array | None
    top_ids: Array | None  # [max_batch, drafts, 32], int32; only with "top32"
    first_token: int
    faults: Array  # [max_batch], int32: a DraftFault, which is zero for usable drafts
    status: Array  # [1], in host memory; nonzero from a missed deadline until Rank.reset()
    checked_tokens: Array  # [max_batch, drafts], int64: `tokens`, or with no drafts the filler
    fault_counts: Array  # by DraftFault, in host memory: how many requests have had each

    @property
    def proposal(self) -> Proposal:
        return Proposal(self.tokens, self.probabilities, self.top_ids)


@dataclass(frozen=True)
class PageLayer:
    """A layer of the caller's pages, on one rank. For each position it holds kv_heads x head_size
    values of K, and as many of V."""

    kv_heads: int
    head_size: int
    window: int  # how many of a request's last positions it reads; 0 is all
    group: int  # from 0; layers with the same heads and window share one


class Drafter:
    """It has request slots and their K and V. Every rank makes the same calls in the same order."""

    @staticmethod
    def describe(
        checkpoint: Folder,
        *,
        target: Folder | None = None,
        draft_tokens: int = 0,
        taps: Iterable[int] | None = None,
        drafter_config: ConfigOverride | None = None,
        target_config: ConfigOverride | None = None,
        random_weights: bool = False,
    ) -> DrafterSpec:
        layers = tap_list(taps)
        own = _open(checkpoint, drafter_config, layers, random_weights)
        return _spec_of(own, open_foreign_target(target, target_config), draft_tokens, layers)

    def __init__(
        self,
        rank: Rank,
        checkpoint: Folder,
        *,
        target: Folder | None = None,
        draft_tokens: int = 0,
        dtype: object = "bfloat16",
        slots: int = 8,
        max_context: int = 4096,
        kv_tokens: int = 0,
        max_insert_rows: int = 512,
        distribution: Literal["dense", "top32", "none"] = "dense",
        max_batch: int = 0,
        page_tokens: int = 0,
        embedding: Tensor | None = None,
        lm_head: Tensor | None = None,
        vocabulary_shard: range | None = None,
        embedding_offload: bool = False,
        pin_host_memory: bool = True,
        taps: Iterable[int] | None = None,
        drafter_config: ConfigOverride | None = None,
        target_config: ConfigOverride | None = None,
        logits: Tensor | None = None,
        filler_token: int = -1,
        random_weights: bool = False,
    ) -> None:
        """Collective. Loads a folder and primes every size, so Rank.device_bytes is then final.

        checkpoint: a folder, a hub id such as OWNER/NAME@REVISION, or "ngram" for prompt lookup.
        target: a folder or a hub id. The drafter is checked against it, and takes from it whatever
            its own files leave out and is not lent: sizes, the embedding or the LM head.
        draft_tokens: for each request and round. 0 is a whole block, what the config advises, or 4.
        dtype: a name or a torch.dtype. float32 is for virtual devices only.
        slots: requests that it holds at once; at most 4,096.
        max_context: positions of one request, the spare ones included.
        kv_tokens: positions of all requests; 0 is slots x max_context.
        max_insert_rows: of one pass; a longer insert takes several.
        distribution: the form of q. With "none" there is no q, and every draft is the likeliest
            token.
        max_batch: the most requests in one call, which sizes the outputs; at most 1,024. 0 is
            `slots`, up to that.
        page_tokens: if set, K and V live in the caller's pages of this many positions, from 1 to
            16,384. See attach_pages().
        embedding, lm_head: the target's own [tokens, hidden size], whole or this rank's shard,
            for a drafter that has copies of them or none.
        vocabulary_shard: this rank's tokens, padding included, if the caller splits them.
        embedding_offload: read its own embedding table in host memory, unless that is its LM head.
        pin_host_memory: for what sleep() keeps.
        taps: the target layers whose outputs the drafter reads, in place of its config's.
        drafter_config, target_config: keys to change in that config.json; None removes one.
        logits: your [slots, drafts, vocabulary] in fp32. Each draft then writes q there, by slot,
            as logits before the temperature, and there are no dense probabilities. With several
            ranks it needs "top32".
        filler_token: what `checked_tokens` has for a request with no drafts. If your target would
            embed -1, give a real token. `logits` is then certain of it, so verifying it is exact.
        random_weights: read only the checkpoint's settings, and make up its weights.
        """

        def load() -> None:
            layers = tap_list(taps)
            own = _open(checkpoint, drafter_config, layers, random_weights)
            its_target = open_foreign_target(target, target_config)
            self.spec: DrafterSpec = _spec_of(own, its_target, draft_tokens, layers)
            outline = _native.outline(own, True, its_target, taps=layers)
            if (outline.borrows_embedding and embedding is None) or (
                outline.borrows_head and lm_head is None
            ):
                its_target = open_foreign_target(target, target_config, with_weights=True)
            options = _native.DrafterOptions(
                dtype_named(dtype),
                int32("slots", slots),
                int32("max_context", max_context),
                int32("kv_tokens", kv_tokens),
                int32("max_insert_rows", max_insert_rows),
                one_of("distribution", distribution, _native.DraftDistribution.__members__),
                int32("page_tokens", page_tokens),
                shard(vocabulary_shard),
                bool(embedding_offload),
                bool(pin_host_memory),
                int32("draft_tokens", draft_tokens),
                its_target,
                layers,
                int32("max_batch", max_batch),
                int32("filler_token", filler_token),
            )
            self._native = _native.Drafter.load(
                rank._native, own, options, embedding, lm_head, logits
            )

        of_kind("rank", rank, Rank)._native.collectively(load)
        self.rank = rank
        self.transport: str = self._native.transport  # in words: how its ranks exchange data
        self.warnings: list[str] = self._native.warnings  # from loading, for the caller to log
        self.outputs = self._find_outputs()

    def _find_outputs(self) -> DraftOutputs:
        rank, native = self.rank, self._native
        batch, q = native.tokens.rows, native.probabilities
        each_draft = batch, self.spec.drafts
        return DraftOutputs(
            Array(rank, native.tokens, *each_draft),
            Array(rank, native.confidences, *each_draft) if native.confidences else None,
            Array(rank, q, *each_draft, q.columns) if q else None,
            Array(rank, native.top_ids, *each_draft, q.columns) if native.top_ids else None,
            native.first_token,
            Array(rank, native.faults, batch),
            Array(rank, native.status, 1),
            Array(rank, native.checked_tokens, *each_draft),
            Array(rank, native.fault_counts, len(DraftFault)),
        )

    def prime(self, stream: StreamLike | None = None) -> None:
        """Collective. Needed once before a stream other than the rank's own is captured."""
        self._native.prime(self.rank._resolve(stream))

    @property
    def page_elements(self) -> int:
        """How many values of the drafter's type one page of the caller's takes on this rank."""
        return self._native.page_elements

    @property
    def page_alignment(self) -> int:
        """What the stride from one such page to the next must be a multiple of."""
        return self._native.page_alignment

    @property
    def page_layers(self) -> tuple[PageLayer, ...]:
        """The layers whose K and V a page holds. EAGLE-3 keeps its hidden states as more layers."""
        layers = self._native.page_layers
        return tuple(
            PageLayer(one.kv_heads, one.head_size, one.window, one.group) for one in layers
        )

    def attach_pages(
        self,
        pages: Tensor | Sequence[Tensor],
        block_table: Tensor | Sequence[Tensor],
        *,
        stamps: Tensor | None = None,
        page_tokens: int = 0,
    ) -> None:
        """`pages` is [any, page_elements], and `block_table` is [slots, any] in int32. The table
        names each slot's pages in order, and then has -1. A page may be shared, copied or moved
        whole.

        Or `pages` is a list, with [any, 2 x page_tokens x kv_heads x head_size] for each of
        page_layers, or with two that are half as wide, for its K and then its V. A page may have
        several axes. `block_table` may then be a list too, with a table for each group. With one
        table, `stamps` may be an int32 for each page, in which the drafter notes how far that page
        is filled. `page_tokens` may then replace the option of that name.

        To attach other pages later, release every slot first. A graph from before then touches no
        page, and gives its requests the fault NO_ROOM.
        """
        given = (list(one) if isinstance(one, Sequence) else one for one in (pages, block_table))
        submit(
            self, self._native.attach_pages, None, *given, stamps, int32("page_tokens", page_tokens)
        )

    def has_room(self, positions: int) -> bool:
        return self._native.has_room(int32("positions", positions))

    @noting_refusals
    def add(
        self, slot: int, positions: int = 0, *, cached: int = 0, stream: StreamLike | None = None
    ) -> None:
        """Gives a free slot room for `positions`, the spare ones included, or for the most if
        that is 0. The first `cached` are in the caller's pages already."""
        values = int32("slot", slot), int32("positions", positions), int32("cached", cached)
        submit(self, self._native.add, stream, *values)

    @noting_refusals
    def truncate(self, slot: int, length: int, *, stream: StreamLike | None = None) -> None:
        """Forgets the positions from `length` on."""
        submit(self, self._native.truncate, stream, int32("slot", slot), int32("length", length))

    @noting_refusals
    def release(self, slot: int, *, stream: StreamLike | None = None) -> None:
        submit(self, self._native.release, stream, int32("slot", slot))

    @noting_refusals
    def insert(
        self,
        taps: Tensor | Sequence[Tensor] | None,
        slots: Tensor,
        positions: Tensor,
        *,
        tokens: Tensor | None = None,
        counts: Tensor | None = None,
        offsets: Tensor | None = None,
        stream: StreamLike | None = None,
    ) -> None:
        """`taps` is [..., taps x hidden size]: the target's tapped outputs, side by side. Or it
        is a list with one for each tap. They may have any floating-point type. `tokens` has the
        token that the target ran on in each of those rows. The spec says which of the two a drafter
        reads, and it ignores the other.

        The rows are shared equally among the requests, or cut at `offsets`, of [requests + 1].
        A request's rows start at its position, must leave no gap after what the slot holds, and
        replace all from there on. With `counts`, only that many of them are inserted.
        """
        rows = slots, positions, counts, offsets, tokens
        submit(self, self._native.insert, stream, taps, rows)

    @noting_refusals
    def draft(self, batch: Batch, *, stream: StreamLike | None = None) -> None:
        """Each slot must hold all positions before its anchor, and forgets any others."""
        submit(self, self._native.draft, stream, of_kind("batch", batch, Batch))

    @noting_refusals
    def propose(self, step: TargetStep, *, stream: StreamLike | None = None) -> None:
        """Inserts the rows that the target kept, and then drafts for each request that has an
        anchor and room for its spare positions."""
        submit(self, self._native.propose, stream, of_kind("step", step, TargetStep))

    @not_captured
    def capture_proposals(self) -> None:
        """Collective. From now on propose() runs a decode step of up to 128 requests as one launch
        that gathers its arguments, wherever they are, and one graph. This takes memory for both.
        Attaching other pages drops the graphs."""
        self.rank._native.collectively(self._native.capture_proposals)

    @not_captured
    def sleep(self) -> None:
        """Collective. Gives back the device memory of its weights and its own K and V. Slots and
        graphs are kept. Until wake(), insert(), draft() and replays are refused."""
        self.rank._native.collectively(self._native.sleep)

    @not_captured
    def wake(self) -> None:
        """Collective. If any rank runs out of memory, all raise and stay asleep."""
        self.rank._native.collectively(self._native.wake)

    @property
    def is_asleep(self) -> bool:
        return self._native.is_asleep

    def capture(
        self,
        name: str,
        shape: Sequence[int],
        body: Callable[[], object],
        stream: StreamLike | None = None,
    ) -> None:
        """CaptureContext.capture(), into the rank's graph cache."""
        self.rank._native.capture_cached(
            *graph_key(name, shape), *on_stream(self.rank, body, stream)
        )

    def replay(self, name: str, shape: Sequence[int], stream: StreamLike | None = None) -> None:
        """Collective. It launches nothing unless every rank is about to replay the same."""
        self.rank._native.replay_cached(*graph_key(name, shape), self.rank._resolve(stream))
