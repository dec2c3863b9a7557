"""Tensors in one region of pinned host memory."""

from collections.abc import Mapping

from draftgraph import _native
from draftgraph._arguments import of_kind
from draftgraph._rank import Rank
from draftgraph._refusals import not_captured
from draftgraph._tensors import Array, Tensor, by_name, lend, lend_all


class PinnedArena:
    """Copies of dense tensors from the host or the rank's device. A view keeps the region and its
    registration alive."""

    @not_captured
    def __init__(self, rank: Rank, tensors: Mapping[str, Tensor]) -> None:
        native = of_kind("rank", rank, Rank)._native
        self._native = _native.PinnedArena.of(native, by_name("tensors", tensors))
        region = self._native.region()
        self.views: dict[str, Array] = lend_all(rank, self._native.views())
        # As bytes. None if the driver refused it, and the views came from the pinned allocator.
        self.region: Array | None = None if region is None else lend(rank, region)

    @not_captured
    def close(self) -> None:
        """Waits for the device and unregisters. The views stay readable on the host."""
        self._native.close()
