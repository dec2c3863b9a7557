"""A model's layers, streamed from the host through two slots on the device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

from draftgraph import _native
from draftgraph._arguments import int32, of_kind
from draftgraph._rank import Rank, submit
from draftgraph._refusals import not_captured
from draftgraph._streams import StreamLike
from draftgraph._swap import SwapSpace
from draftgraph._tensors import Array, Tensor, by_name, lend_all


class LayerOffload:
    """A copy stream fills one slot while the other is in use, eagerly or inside a graph."""

    def __init__(self, rank: Rank, *, space: SwapSpace | None = None) -> None:
        """The slots come from `space`, if there is one."""
        self.rank = of_kind("rank", rank, Rank)
        if space is not None:
            of_kind("space", space, SwapSpace)._shared_with(rank)
        self._native = _native.LayerOffload.of(rank._native, space._native if space else None)

    @not_captured
    def attach(
        self,
        weights: Mapping[str, Tensor],
        buffers: Mapping[str, Tensor] | None = None,
        *,
        offload_buffers: bool = False,
    ) -> int:
        """Copies the next layer's weights into a pinned arena, so that the caller can drop them.
        Its `buffers` stay on the device, but with `offload_buffers` those of 1 MiB or more go too.
        A layer must not write what has gone. Attach all before using any. Returns its number."""
        named = by_name("weights", weights), by_name("buffers", {} if buffers is None else buffers)
        return self._native.attach(*named, bool(offload_buffers))

    def __len__(self) -> int:
        return self._native.layers

    def on_host(self, layer: int) -> dict[str, Array]:
        """What is in the layer's arena."""
        return lend_all(self.rank, self._native.on_host(int32("layer", layer)))

    def on_device(self, layer: int) -> dict[str, Array]:
        """All of its tensors, at fixed addresses. They hold that layer only during its turn."""
        return lend_all(self.rank, self._native.on_device(int32("layer", layer)))

    def turns(self, stream: StreamLike | None = None) -> Iterator[int]:
        """Yields each layer's number once the stream has been made to wait for it, with the next
        layer on its way. It only enqueues."""
        for layer in range(len(self)):
            submit(self, self._native.step, stream, layer, False)
            try:
                yield layer
            except GeneratorExit:
                submit(self, self._native.step, stream, layer, True)
                raise

    @not_captured
    @contextmanager
    def mutate(self, layer: int) -> Iterator[Mapping[str, Array]]:
        """Gives the layer on the device, to write in place. A new arena then takes it, and the old
        one is closed, so graphs must be captured again. After an exception the old one stays."""
        mutation = self._native.begin_mutation(int32("layer", layer))
        yield MappingProxyType(lend_all(self.rank, mutation.tensors()))
        self._native.commit(mutation)

    @not_captured
    def detach(self) -> list[dict[str, Array]]:
        """Returns every layer on the device, and has none afterwards."""
        return [lend_all(self.rank, layer) for layer in self._native.detach()]

    def prime(self, stream: StreamLike | None = None) -> None:
        """Allocates the slots, which a capture cannot. on_device() does that too."""
        if len(self) > 0:
            self.on_device(0)
