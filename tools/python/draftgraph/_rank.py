"""One shard's place in the world, and the way that calls reach its streams."""

import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

from draftgraph import _native, _streams
from draftgraph._error import Error, ErrorCode
from draftgraph._memory_use import MemoryUse, read_use
from draftgraph._streams import Stream, StreamLike


class Rank:
    """Get one from a RankGroup or from join(). One thread uses it at a time.

    Calls that take a `stream` default to that of this thread's capture, or else to PyTorch's
    current one, or else to CUDA's default. On a virtual device they finish before they return.
    """

    def __init__(self, native: _native.Rank, *, shares_card: bool = False) -> None:
        self._native = native
        self._shares_card = shares_card
        self.index = native.index
        self.world_size = native.world_size
        self.is_virtual = native.is_virtual
        self.stream = Stream(*native.stream)
        self.device = self.stream.device

    def __repr__(self) -> str:
        kind = "virtual device" if self.is_virtual else "GPU"
        return f"<rank {self.index} of {self.world_size}, on {kind} {self.device}>"

    @property
    def device_bytes(self) -> int:
        """What the library holds on the device for this rank. Calls and captures add nothing."""
        return self._native.device_bytes

    @property
    def memory_use(self) -> MemoryUse:
        """Of its device, by purpose. It covers all of this process's ranks on that GPU."""
        return read_use(_native.memory_use(self._native))

    def reset_peak_memory(self) -> None:
        _native.reset_peak_memory(self._native)

    def synchronize(self) -> None:
        """Waits for the calls made so far, and raises if a peer fails meanwhile. A missed deadline
        ends the work instead, and shows in check_status()."""
        self._native.synchronize()

    def barrier(self) -> None:
        self._native.barrier()

    def check_status(self) -> None:
        """Raises, naming the peer, if a kernel has given up a wait. Synchronize first."""
        self._native.check_status()

    def reset(self) -> None:
        """Collective. Clears the status after a stall. Slots and graphs are kept. Rows that were
        inserted since the status was last clear on every rank must be inserted again."""
        self._native.reset()

    def _resolve(self, given: StreamLike | None) -> Stream:
        stream = self._find_stream(given)
        if self._shares_card and stream.handle == 0:  # it would wait there for a peer behind it
            reason = "threads that share a GPU need a stream each, and not its default one"
            raise Error(f"rank {self.index}: {reason}", ErrorCode.MISUSE)
        return stream

    def _find_stream(self, given: StreamLike | None) -> Stream:
        if given is None:
            if this_thread.captured is not None:
                return this_thread.captured
            if self.is_virtual:
                return self.stream
            current = _streams.pytorch_current(self.device)
            return current or this_thread.adopted or Stream(self.device, 0)
        if isinstance(given, Stream):
            return given
        if self.is_virtual:
            raise Error(f"stream must be a rank's own on a virtual device, not {given!r}")
        return _streams.on_gpu(given, self.device)


class Part(Protocol):
    """A drafter, a verifier or offloaded layers."""

    @property
    def rank(self) -> Rank: ...
    def prime(self, stream: StreamLike | None = None) -> None: ...


class PartCall(NamedTuple):
    part: Part
    name: str
    args: tuple[object, ...]
    run: Callable[[], None]


class _Thread(threading.local):
    captured: Stream | None = None
    adopted: Stream | None = None
    # draftgraph.torch takes a part's calls in its warm-up, its audit and its virtual graphs.
    intercept: Callable[[PartCall], None] | None = None


this_thread = _Thread()


def submit(part: Part, call: Callable[..., None], stream: StreamLike | None, *args: object) -> None:
    resolved = part.rank._resolve(stream)
    if this_thread.intercept is None:
        call(resolved, *args)
    else:
        this_thread.intercept(PartCall(part, call.__name__, args, lambda: call(resolved, *args)))
