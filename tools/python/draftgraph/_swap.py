"""Device memory that sleeps and wakes at the same addresses."""

from collections.abc import Sequence
from typing import Literal

from draftgraph import _native
from draftgraph._arguments import int32, of_kind, one_of
from draftgraph._error import Error, ErrorCode
from draftgraph._rank import Rank
from draftgraph._refusals import not_captured
from draftgraph._tensors import Array, lend


class SwapSpace:
    """Its memory can be given back and had again, so that graphs which use it stay valid. Peers
    and NCCL must not be given it."""

    def __init__(self, rank: Rank, *, pin_host_memory: bool = True) -> None:
        self.rank = of_kind("rank", rank, Rank)
        self._native = _native.SwapSpace.of(rank._native, bool(pin_host_memory))

    @not_captured
    def zeros(
        self,
        shape: Sequence[int],
        dtype: str,
        purpose: Literal["weights", "kv", "scratch"] = "weights",
    ) -> Array:
        """`dtype` is named as for a BlockManager."""
        if not isinstance(shape, Sequence):
            raise Error(f"shape must be a sequence of sizes, not {shape!r}")
        tensor = self._native.zeros(
            self.rank._native,
            [int32("a size", size) for size in shape],
            of_kind("dtype", dtype, str),
            one_of("purpose", purpose, _native.Purpose.__members__),
        )
        return lend(self.rank, tensor)

    @not_captured
    def sleep(self) -> None:
        """Collective. Waits for the device, copies the contents to the host and frees the memory.
        The library refuses to use it until wake(), but cannot stop a view that PyTorch holds."""
        self.rank._native.collectively(self._native.sleep)

    @not_captured
    def wake(self) -> None:
        """Collective. If any rank runs out of memory, all raise and stay asleep."""
        self.rank._native.collectively(self._native.wake)

    @property
    def is_asleep(self) -> bool:
        return self._native.is_asleep

    def _shared_with(self, rank: Rank | None) -> Rank:
        if rank not in (None, self.rank):
            raise Error("the space is another rank's [rank-ownership]", ErrorCode.MISUSE)
        return self.rank
