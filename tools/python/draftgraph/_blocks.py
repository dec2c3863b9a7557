"""KV blocks on a device and in pinned host memory, with a cache of prefixes across both."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from draftgraph import _native
from draftgraph._arguments import int32, integer, of_kind, one_of, token_ids
from draftgraph._error import BadIndexError, Error, ErrorCode
from draftgraph._group import RankGroup
from draftgraph._rank import Rank
from draftgraph._refusals import not_captured
from draftgraph._streams import StreamLike
from draftgraph._swap import SwapSpace
from draftgraph._tensors import Array, lend

T = TypeVar("T")
_WAIT_SLICE_MS = 50  # so that Ctrl-C is heard
_POLL_SECONDS = 0.02

_MOST_TOKENS = 1 << 24  # of any context


class _Listed(Sequence[T]):
    """Its items are made on demand, so each iteration starts afresh."""

    def __init__(self, count: int, item: Callable[[int], T]) -> None:
        self._count = count
        self._item = item

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return self.to_list()[index]
        if not -self._count <= (place := integer("an index", index)) < self._count:
            raise BadIndexError(f"there is no index {place}; the length is {self._count}")
        return self._item(place % self._count)

    def __iter__(self) -> Iterator[T]:
        return map(self._item, range(self._count))

    def to_list(self) -> list[T]:
        return list(self)


class Block(_Listed[Array]):
    """One block, and a sequence of its layers. DLPack gives it as (1, layers, outer, page, inner).
    It is let go with the last reference to it, to a layer, or to a view of either."""

    def __init__(self, rank: Rank, native: _native.Block, layers: int) -> None:
        super().__init__(layers, lambda layer: lend(rank, native.layer(layer)))
        self._rank = rank
        self._native = native
        self.tier: str = native.tier.name  # "host" or "device"
        self.pool_index = native.index  # what a block table names

    def __repr__(self) -> str:
        return f"<{self.tier} block {self.pool_index}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return lend(self._rank, self._native.tensor()).__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return lend(self._rank, self._native.tensor()).__dlpack__(**options)


class BlockList(_Listed[Block]):
    def __init__(self, blocks: list[Block], cached_tokens: int = 0) -> None:
        super().__init__(len(blocks), blocks.__getitem__)
        # After lease(). The blocks that hold these may be shared, so do not write them.
        self.cached_tokens = cached_tokens


@dataclass(frozen=True)
class TierCounts:
    free: int
    cached: int  # held by nobody, and kept for their prefix until the room is needed
    held: int


@dataclass(frozen=True)
class BlockCounts:
    host: TierCounts
    device: TierCounts
    evicted: int  # to the host, so far
    restored: int


def read_counts(now: _native.BlockCounts) -> BlockCounts:
    host, device = (TierCounts(t.free, t.cached, t.held) for t in (now.host, now.device))
    return BlockCounts(host, device, now.evicted, now.restored)


def _natives(name: str, blocks: Iterable[Block]) -> list[_native.Block]:
    if isinstance(blocks, Block) or not isinstance(blocks, Iterable):
        raise Error(f"{name} must be a list of blocks, not {blocks!r}")
    return [of_kind(f"each of {name}", block, Block)._native for block in blocks]


class BlockManager:
    """Thread-safe. A call that has blocks to move does so on its `stream`, which defaults as for a
    Rank, and waits for that. One that finds no room waits up to `timeout` seconds, and then raises
    with OUT_OF_MEMORY, having changed nothing."""

    def __init__(
        self,
        worker_id: int,
        num_layer: int,
        outer_dim: int,
        page_size: int,
        inner_dim: int,
        dtype: str | None = None,
        host_num_blocks: int | None = None,
        device_num_blocks: int | None = None,
        device_id: int = 0,
        *,
        rank: Rank | None = None,
        space: SwapSpace | None = None,
    ) -> None:
        """A tier exists only if its count is given. The pools start zeroed.

        worker_id: a label, which several managers may share.
        dtype: fp8 (e4m3fn), fp16 (the default), bf16, fp32, or u or i with 8 to 64.
        device_id: a GPU, or a virtual device on a machine with none.
        rank: in place of device_id.
        space: lets the device's pool sleep, on that space's rank.
        """
        sizes = {"num_layer": num_layer, "outer_dim": outer_dim}
        sizes |= {"page_size": page_size, "inner_dim": inner_dim}
        shape = [int32(name, size) for name, size in sizes.items()]
        if space is not None:
            rank = of_kind("space", space, SwapSpace)._shared_with(rank)
        if rank is None:
            rank = RankGroup([device_id], virtual=_native.cuda_device_count() == 0).ranks[0]
        self.worker_id = worker_id
        self.rank = of_kind("rank", rank, Rank)
        self._layers = shape[0]
        self._sizes = {
            tier: 0 if count is None else int32(f"{tier.name}_num_blocks", count)
            for tier, count in zip(_native.Tier, (host_num_blocks, device_num_blocks), strict=True)
        }
        self._native = _native.BlockManager.of(
            rank._native,
            shape,
            "fp16" if dtype is None else of_kind("dtype", dtype, str),
            self._sizes[_native.Tier.host],
            self._sizes[_native.Tier.device],
            space._native if space else None,
        )

    @not_captured
    def allocate_host_blocks_blocking(self, count: int, *, timeout: float = 0) -> BlockList:
        return self._wait(self._attempts(_native.Tier.host, count, timeout))

    @not_captured
    def allocate_device_blocks_blocking(
        self, count: int, *, timeout: float = 0, stream: StreamLike | None = None
    ) -> BlockList:
        """Evicts cached blocks if it must, the least recently used first, to the host if it can."""
        return self._wait(self._attempts(_native.Tier.device, count, timeout, stream))

    async def allocate_host_blocks(self, count: int, *, timeout: float = 0) -> BlockList:
        return await self._await(self._attempts(_native.Tier.host, count, timeout))

    async def allocate_device_blocks(
        self, count: int, *, timeout: float = 0, stream: StreamLike | None = None
    ) -> BlockList:
        return await self._await(self._attempts(_native.Tier.device, count, timeout, stream))

    @not_captured
    def lease(
        self,
        tokens: Iterable[int],
        count: int,
        *,
        identity: str,
        lookahead: int = 0,
        timeout: float = 0,
        stream: StreamLike | None = None,
    ) -> BlockList:
        """`count` device blocks for a context, starting with what either tier has of `tokens`.

        identity: of all that their K and V depend on: target, drafter, adapter.
        lookahead: how many later tokens a position depends on too; 1 for EAGLE.
        """
        prefix = self._prefix(identity, tokens, lookahead)
        return self._wait(self._attempts(_native.Tier.device, count, timeout, stream, prefix))

    @not_captured
    def publish(
        self, tokens: Iterable[int], blocks: Iterable[Block], *, identity: str, lookahead: int = 0
    ) -> None:
        """Says that `blocks` hold these accepted tokens. lease() then finds the full ones."""
        self._native.publish(*self._prefix(identity, tokens, lookahead), _natives("blocks", blocks))

    @not_captured
    def forget_prefixes(self) -> None:
        self._native.forget_prefixes()

    @not_captured
    def copy(
        self, source: Iterable[Block], target: Iterable[Block], *, stream: StreamLike | None = None
    ) -> None:
        """Each list is of one tier, and no block may be given twice."""
        lists = _natives("source", source), _natives("target", target)
        self._native.copy(*lists, self.rank._resolve(stream))

    @property
    def counts(self) -> BlockCounts:
        return read_counts(self._native.counts())

    def pool(self, tier: Literal["host", "device"]) -> Array:
        """[blocks, a block's elements], with each row padded to a multiple of 16 bytes."""
        return lend(self.rank, self._native.pool(one_of("tier", tier, _native.Tier.__members__)))

    @staticmethod
    def _prefix(identity: str, tokens: Iterable[int], lookahead: int) -> tuple[str, list[int], int]:
        # As ASCII, since the name of a folder need not be UTF-8.
        name = ascii(of_kind("identity", identity, str))
        return name, token_ids("tokens", tokens, _MOST_TOKENS), int32("lookahead", lookahead)

    def _attempts(
        self,
        tier: _native.Tier,
        count: int,
        timeout: float,
        stream: StreamLike | None = None,
        prefix: tuple[str, list[int], int] | None = None,
    ) -> Callable[[int], BlockList | None]:
        """Each waits up to so many ms, and gives None if there is no room yet but time left."""
        count = int32("count", count)
        if not (isinstance(timeout, int | float) and 0 <= timeout <= math.inf):
            raise Error(f"timeout must be 0 or more seconds, not {timeout!r}")
        resolved, deadline = self.rank._resolve(stream), time.monotonic() + timeout

        def attempt(patience_ms: int) -> BlockList | None:
            left_ms = max(0, deadline - time.monotonic()) * 1000
            place = resolved, math.ceil(min(left_ms, patience_ms))
            try:
                if prefix is None:
                    blocks, cached = self._native.allocate(tier, count, *place), 0
                else:
                    blocks, cached = self._native.lease(*prefix, count, *place)
            except Error as error:
                may_come = left_ms > patience_ms and count <= self._sizes[tier]
                if error.code is ErrorCode.OUT_OF_MEMORY and may_come:
                    return None
                raise
            return BlockList([Block(self.rank, each, self._layers) for each in blocks], cached)

        return attempt

    @staticmethod
    def _wait(attempt: Callable[[int], BlockList | None]) -> BlockList:
        while (blocks := attempt(_WAIT_SLICE_MS)) is None:
            pass
        return blocks

    @staticmethod
    async def _await(attempt: Callable[[int], BlockList | None]) -> BlockList:
        import asyncio  # slow to load, and the caller has it already

        # An attempt may copy, so it takes a thread. A wait must not, since the loop has few.
        while (blocks := await asyncio.to_thread(attempt, 0)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return blocks
