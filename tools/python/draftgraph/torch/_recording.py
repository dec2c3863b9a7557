"""Records a function once: as a CUDA graph, or on a virtual device as a tape of its ops."""

import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from draftgraph import CaptureContext, Rank
from draftgraph._rank import Part, PartCall
from draftgraph._refusals import raising_caught_refusals, taping
from draftgraph.torch._guard import Guard, HostReadGuard, check_call
from draftgraph.torch._ranks import device_of
from draftgraph.torch._undo import Undo, Writes
from draftgraph.torch._watch import Op, Outside, Watcher, tensors_in, watch

# PyTorch's own, since its allocator remembers a stream for longer than a rank lives.
_capture_streams: WeakKeyDictionary[Rank, torch.cuda.Stream] = WeakKeyDictionary()
# A device's random generator can be in only one capture at a time. Other devices' ranks must not
# wait, since NCCL may be waiting for them.
_one_capture: dict[int, threading.Lock] = {}


class _CollectionPause:
    """Garbage may hold a CUDA graph, whose destructor would break a capture."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._captures = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        with self._lock:
            if self._captures == 0:
                self._was_enabled = gc.isenabled()
            self._captures += 1
            gc.disable()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._captures -= 1
            if self._captures == 0 and self._was_enabled:
                gc.enable()


_without_collection = _CollectionPause()


class Recording(NamedTuple):
    replay: Callable[[], None]
    result: Any
    outside: Outside


class RunCalls(Watcher):
    def on_call(self, call: PartCall, outside: Outside) -> None:
        call.run()


@contextmanager
def on_capture_stream(rank: Rank) -> Iterator[None]:
    """In order with the current stream's work, before and after."""
    if rank.is_virtual:
        yield
        return
    if rank not in _capture_streams:
        _capture_streams[rank] = torch.cuda.Stream(rank.device)
    stream, callers = _capture_streams[rank], torch.cuda.current_stream(rank.device)
    stream.wait_stream(callers)
    try:
        with torch.cuda.device(rank.device), torch.cuda.stream(stream):
            yield
    finally:
        callers.wait_stream(stream)


class _FindParts(Watcher):
    def __init__(self, rank: Rank, parts: list[Part]) -> None:
        self._rank = rank
        self._parts = parts

    def on_call(self, call: PartCall, outside: Outside) -> None:
        check_call(self._rank, call)
        if call.part not in self._parts:
            self._parts.append(call.part)


def warm_up(
    rank: Rank, body: Callable[[], Any], parts: list[Part], log: Watcher, *, undo: bool
) -> set[int]:
    """Runs it twice, but for the calls of drafters and verifiers, which it adds to `parts`.
    `log` sees the second run. Returns the allocations that it writes, but does not make."""
    saved = Undo(device_of(rank), "pass undo_warm_up=False, with examples that do no harm")
    watchers = [_FindParts(rank, parts), *([saved] if undo else [])]
    every_time = Writes()
    try:
        watch(body, *watchers)
        with raising_caught_refusals(), HostReadGuard(rank) if rank.is_virtual else nullcontext():
            watch(body, *watchers, every_time, log)
    except BaseException:
        saved.restore()
        raise
    # What only the first run wrote is the function setting itself up, which it will not do again.
    saved.restore(every_time.allocations)
    return every_time.allocations


def record(rank: Rank, body: Callable[[], Any], pool: Any, *watchers: Watcher) -> Recording:
    guard = Guard(rank)
    if rank.is_virtual:
        return _record_tape(rank, body, guard, *watchers)
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph, pool, rank.device), CaptureContext(rank).adopt() as check_replay:
        try:
            result, outside = watch(body, guard, *watchers, RunCalls())
        except RuntimeError as error:
            guard.name_cause(error)
            raise

    def replay() -> None:
        check_replay()
        graph.replay()

    return Recording(replay, result, outside)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, device: int) -> Iterator[None]:
    """torch.cuda.graph() waits for the whole device, which breaks any other thread's capture."""
    with _one_capture.setdefault(device, threading.Lock()), _without_collection:
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            yield
        except BaseException:
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                graph.capture_end()
            raise
        graph.capture_end()


class _Tape(Watcher):
    """Like a graph, it keeps addresses and host values, and runs none of the function's Python."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._steps: list[Callable[[], None]] = []

    def after(self, op: Op, result: Any) -> None:
        if op.is_literal:
            op = Op(torch.ops.aten.clone.default, [result.clone()], {})
        if not op.launches:
            return
        # Aliases, whose shapes and addresses later ops cannot change.
        args, kwargs, kept = tree_map_only(
            torch.Tensor, torch.Tensor.detach, (op.args, op.kwargs, tensors_in(result))
        )

        def step() -> None:
            again = op.function(*args, **kwargs)
            if op.function.namespace == "c10d":
                _finish_collective(again)
            for place, value in zip(kept, tensors_in(again), strict=True):
                if place.data_ptr() != value.data_ptr():
                    place.copy_(value)

        self._steps.append(step)

    def on_call(self, call: PartCall, outside: Outside) -> None:
        self._steps.append(CaptureContext(self._rank).capture(call.run).replay)

    def replay(self) -> None:
        with torch.inference_mode():
            for step in self._steps:
                step()


def _finish_collective(result: Any) -> None:
    for work in tree_leaves(result):
        if isinstance(work, torch.ScriptObject):
            torch.distributed.Work.unbox(work).wait()


def _record_tape(
    rank: Rank, body: Callable[[], Any], guard: Guard, *watchers: Watcher
) -> Recording:
    tape = _Tape(rank)
    saved = Undo(device_of(rank), "that is too much for a virtual device")
    try:
        with raising_caught_refusals(), taping():
            result, outside = watch(body, guard, *watchers, saved, tape)
    finally:
        saved.restore()  # a capture runs nothing
    return Recording(tape.replay, result, outside)
