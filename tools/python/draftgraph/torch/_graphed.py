"""A function that has been captured for one rank, in each of its buckets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from draftgraph import Array, CaptureContext, Error, ErrorCode, Rank
from draftgraph._arguments import int32, of_kind
from draftgraph._rank import Part, this_thread
from draftgraph.torch._audit import OpLog, audit
from draftgraph.torch._bindings import Bindings
from draftgraph.torch._guard import refusal
from draftgraph.torch._inputs import Inputs
from draftgraph.torch._recording import Recording, on_capture_stream, record, warm_up
from draftgraph.torch._undo import Writes
from draftgraph.torch._watch import allocation_of

T = TypeVar("T")
_MOST_BUCKETS = 256
_PLAIN_OUTPUTS = (Array, bool, int, float, str, type(None))
_GIVE_PADDING = (
    "a bucket's spare rows could overwrite a request's state; "
    "give padding, with values that do no harm, such as slot -1"
)
_captures_made: WeakKeyDictionary[Rank, int] = WeakKeyDictionary()


@dataclass
class _Bucket:
    rows: int | None
    recording: Recording
    logs: tuple[OpLog, OpLog]  # of the capture and of the warm-up
    written: set[int]
    addresses: list[tuple[torch.Tensor, tuple[int, tuple[int, ...]], str]]


def _is_inside_capture() -> bool:
    return this_thread.intercept is not None or CaptureContext.active()


class Graphed(Generic[T]):
    """Made by capture(), and called like the function. With peers, its calls are collective."""

    def __init__(self, rank: Rank, function: Callable[..., T], inputs: Inputs) -> None:
        self._rank = rank
        self._function = function
        self._inputs = inputs
        self._parts: list[Part] = []
        self._buckets: list[_Bucket] = []
        self._bindings: Bindings | None = None
        name = getattr(function, "__name__", type(function).__name__)
        self._name = f"{name} (capture {_captures_made.get(rank, 0)})"

    def __call__(self, *args: Any, **kwargs: Any) -> T:
        """Replays on the current stream, and returns copies, which later calls leave alone. A
        batch past the last bucket runs eagerly. So does a call inside another capture."""
        if _is_inside_capture():
            return self._function(*args, **kwargs)
        tensors = self._inputs.check(args, kwargs)
        if (bucket := self._bucket_for(tensors)) is None:
            self._agree(f"to run {self._name} eagerly, for {len(tensors[0])} rows")
            with torch.no_grad():
                return self._function(*args, **kwargs)
        self._agree(f"to replay {self._name}" + (f" for {bucket.rows} rows" if bucket.rows else ""))
        return self._run(bucket, tensors, bucket.recording.replay)

    def audit(self, *args: Any, **kwargs: Any) -> T:
        """A call that first runs the function eagerly, and takes that back. It raises, naming the
        first op that differs, unless the replay does the same. Give it changed inputs."""
        tensors = self._inputs.check(args, kwargs)
        if (bucket := self._bucket_for(tensors)) is None:
            raise refusal(self._rank, "bucket-shape", f"no bucket has {len(tensors[0])} rows")
        self._agree(f"to audit {self._name}" + (f" for {bucket.rows} rows" if bucket.rows else ""))
        body = self._body(bucket.rows)
        return self._run(
            bucket,
            tensors,
            lambda: audit(self._rank, body, bucket.recording, bucket.logs, self._parts),
        )

    def _agree(self, choice: str) -> None:
        if self._rank.world_size > 1:
            self._rank._native.agree(choice)

    def _bucket_for(self, tensors: Sequence[torch.Tensor]) -> _Bucket | None:
        fitting = (each for each in self._buckets if not each.rows or each.rows >= len(tensors[0]))
        return next(fitting, None)

    def _body(self, rows: int | None) -> Callable[[], T]:
        args, kwargs = self._inputs.arguments(rows)
        return lambda: self._function(*args, **kwargs)

    def _run(self, bucket: _Bucket, tensors: Sequence[torch.Tensor], work: Callable[[], None]) -> T:
        for tensor, address, user in bucket.addresses:
            if (tensor.data_ptr(), tensor.stride()) != address:
                reason = f"a {list(tensor.shape)} tensor that {user} uses has moved; capture again"
                raise refusal(self._rank, "stale-pointer", reason)
        if self._bindings and (name := self._bindings.find_replaced()):
            reason = f"{name} has been replaced since the capture; copy into it, or capture again"
            raise refusal(self._rank, "stale-pointer", reason)
        rows = len(tensors[0]) if bucket.rows else None
        written = [
            (given, fixed)
            for given, fixed in zip(tensors, self._inputs.tensors(rows), strict=True)
            if allocation_of(fixed) in bucket.written
        ]
        for given, _ in written:
            if sum(other.data_ptr() == given.data_ptr() for other in tensors) > 1:
                raise Error("a tensor that the function writes is given twice, but each is copied")
        results: list[T] = []

        def in_order() -> None:
            self._inputs.load(tensors, bucket.rows)
            work()
            for given, fixed in written:
                given.copy_(fixed)
            results.append(
                tree_map_only(
                    torch.Tensor,
                    lambda output: (output[:rows] if rows else output).clone(),
                    bucket.recording.result,
                )
            )

        with torch.no_grad():
            self._rank._native.enqueue(self._rank._resolve(None), in_order)
        return results[0]

    def _capture(self, sizes: Sequence[int | None], undo_warm_up: bool, pads_blindly: bool) -> None:
        rank = self._rank
        self._agree(f"to capture {self._name}" + (f" for {sizes} rows" if sizes[0] else ""))
        with on_capture_stream(rank):
            eager_logs = {rows: OpLog() for rows in sizes}
            for rows, log in eager_logs.items():
                written = warm_up(rank, self._body(rows), self._parts, log, undo=undo_warm_up)
                written -= set(map(allocation_of, self._inputs.tensors(None)))
                if pads_blindly and (written or self._parts):
                    raise Error(_GIVE_PADDING)
            self._agree(f"to capture calls of {[type(part).__name__ for part in self._parts]}")
            for part in self._parts:
                part.prime()
            pool = None if rank.is_virtual else torch.cuda.graph_pool_handle()
            # The largest goes first, so that the others fit in the memory that it has freed.
            for rows in reversed(sizes):
                self._buckets.insert(0, self._record(rows, pool, eager_logs[rows]))
        used = (tensor for bucket in self._buckets for tensor, _, _ in bucket.addresses)
        inputs = set(map(allocation_of, self._inputs.tensors(None)))
        self._bindings = Bindings(
            self._function, (tensor for tensor in used if allocation_of(tensor) not in inputs)
        )
        self._agree(f"to finish capturing {self._name}")

    def _record(self, rows: int | None, pool: Any, eager_log: OpLog) -> _Bucket:
        log, writes = OpLog(), Writes()
        recording = record(self._rank, self._body(rows), pool, log, writes)
        for i, output in enumerate(tree_leaves(recording.result)):
            if not isinstance(output, (torch.Tensor, *_PLAIN_OUTPUTS)):
                kind = type(output).__name__
                raise Error(f"output {i} is a {kind}; return tensors, in tuples, lists or dicts")
            if rows and isinstance(output, torch.Tensor) and output.shape[:1] != (rows,):
                reason = (
                    f"output {i} has shape {list(output.shape)}, not one row for each of {rows}"
                )
                raise refusal(self._rank, "bucket-shape", reason)
        addresses = [
            (tensor, (tensor.data_ptr(), tensor.stride()), user)
            for tensor, user in recording.outside
        ]
        return _Bucket(rows, recording, (log, eager_log), writes.allocations, addresses)


def capture(
    rank: Rank,
    function: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    buckets: Sequence[int] | None = None,
    padding: float | Sequence[float] | None = None,
    undo_warm_up: bool = True,
) -> Graphed[T]:
    """Collective. Warms up and captures `function(*args, **kwargs)`, without gradients. It may call
    this rank's drafters and verifiers. The result keeps alive every tensor that its ops use.

    Tensor arguments are copied at each call, so let the function find caches and weights itself.
    buckets: batch sizes. The first axis of each tensor argument and output is then the batch.
    padding: what fills a bucket's spare rows; one value, or one for each tensor argument. It is
        zero by default, but must be given if the function writes elsewhere or calls a drafter.
    undo_warm_up: put back what the warm-up writes, of which there may be up to 1 GiB.
    """
    if _is_inside_capture():
        raise Error("capture() cannot be called inside another capture", ErrorCode.MISUSE)
    made: list[Graphed[T]] = []

    def make() -> None:
        if not isinstance(args, tuple | list):
            raise Error(f"args must be a tuple of arguments, not a {type(args).__name__}")
        sizes = [] if buckets is None else sorted({int32("a bucket", each) for each in buckets})
        if buckets is not None and not (1 <= len(sizes) <= _MOST_BUCKETS and sizes[0] > 0):
            raise Error(f"buckets must be 1 to {_MOST_BUCKETS} positive sizes, not {buckets!r}")
        pads_blindly = bool(sizes) and padding is None
        if pads_blindly and not undo_warm_up:
            raise Error(_GIVE_PADDING)
        inputs = Inputs(
            rank, args, kwargs or {}, max(sizes, default=None), 0 if padding is None else padding
        )
        made.append(Graphed(rank, function, inputs))
        made[0]._capture(sizes or [None], undo_warm_up, pads_blindly)

    of_kind("rank", rank, Rank)._native.collectively(make)
    _captures_made[rank] = _captures_made.get(rank, 0) + 1
    return made[0]
