"""A thread's intent to capture one rank's calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from draftgraph import _native
from draftgraph._arguments import of_kind
from draftgraph._rank import Rank, this_thread
from draftgraph._refusals import raising_caught_refusals
from draftgraph._streams import Stream, StreamLike


class Graph:
    """It keeps alive every tensor that its calls were given, and reads them at each replay."""

    def __init__(self, rank: Rank, native: _native.Graph) -> None:
        self._rank = rank
        self._native = native

    def replay(self, stream: StreamLike | None = None) -> None:
        """Unlike Drafter.replay(), it does not ask what the other ranks are launching."""
        self._rank._native.replay(self._native, self._rank._resolve(stream))


class CaptureContext:
    """While it captures or adopts, every call must be for this rank and land in that capture."""

    def __init__(self, rank: Rank) -> None:
        self._rank = of_kind("rank", rank, Rank)

    @staticmethod
    def active() -> bool:
        """Whether this thread holds an intent."""
        return _native.has_capture_intent()

    def capture(self, body: Callable[[], object], stream: StreamLike | None = None) -> Graph:
        """Captures the library's calls in `body`, on the rank's stream unless another is given.
        PyTorch's ops need draftgraph.torch.capture() instead."""
        return Graph(self._rank, self._rank._native.capture(*on_stream(self._rank, body, stream)))

    @contextmanager
    def adopt(self, stream: StreamLike | None = None) -> Iterator[Callable[[], None]]:
        """Records into a capture that the caller has begun on `stream`. After an error the
        caller's graph lacks work, and must be dropped. It gives a function to call before each
        replay, which raises if memory that the library's calls use is asleep or gone."""
        adopted = self._rank._resolve(stream)
        adoption = self._rank._native.adopt(adopted)
        this_thread.adopted = adopted
        try:
            with raising_caught_refusals():
                yield adoption.check_replay
            adoption.check()
        finally:
            this_thread.adopted = None
            adoption.close()


def on_stream(
    rank: Rank, body: Callable[[], object], stream: StreamLike | None
) -> tuple[Stream, Callable[[], None]]:
    """The stream to capture, and `body` with that as its calls' default."""
    captured = rank.stream if stream is None else rank._resolve(stream)

    def record() -> None:
        this_thread.captured = captured
        try:
            with raising_caught_refusals():
                body()
        finally:
            this_thread.captured = None

    return captured, record
