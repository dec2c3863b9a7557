"""Finds what a graph has frozen, by running its function again."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from draftgraph import Array, Drafter, Rank, Verifier
from draftgraph._rank import Part, PartCall
from draftgraph.torch._guard import refusal
from draftgraph.torch._ranks import device_of
from draftgraph.torch._recording import Recording, RunCalls
from draftgraph.torch._undo import Undo
from draftgraph.torch._watch import Op, Outside, Watcher, watch


class _Text(str):
    __repr__ = str.__str__


class OpLog(Watcher):
    """Each op in words, with all that a graph keeps of it."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def before(self, op: Op, outside: Outside) -> None:
        if op.is_literal:
            self.lines.append(f"torch.tensor({op.args[0].tolist()})")
        elif op.function.namespace not in ("prim", "profiler"):
            self._add(op.name, [*op.args, *op.kwargs.items()], outside)

    def on_call(self, call: PartCall, outside: Outside) -> None:
        self._add(call.name, call.args, outside)

    def first_change(self, later: "OpLog") -> tuple[int, str, str]:
        pairs = enumerate(zip_longest(self.lines, later.lines, fillvalue="nothing"))
        return next((i, then, now) for i, (then, now) in pairs if then != now)

    def _add(self, name: str, args: Sequence[object], outside: Outside) -> None:
        def describe(value: object) -> object:
            if isinstance(value, torch.Tensor):
                place = f" at {value.data_ptr():#x}" if value in outside else ""
                return _Text(f"{value.dtype}{list(value.shape)}{place}")
            is_opaque = isinstance(value, torch.ScriptObject | torch.Generator)
            return _Text(type(value).__name__) if is_opaque else value

        self.lines.append(f"{name}({', '.join(map(repr, tree_map(describe, list(args))))})")


class _Value(NamedTuple):
    name: str
    replayed: torch.Tensor
    eager: torch.Tensor


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def _agree(replayed: torch.Tensor, eager: torch.Tensor, *, exactly: bool) -> bool:
    """In every bit, or else in the first half of the digits of the largest value."""
    if exactly or not eager.is_floating_point() or eager.numel() == 0:
        return bool(torch.equal(_bits(replayed), _bits(eager)))
    largest = eager.double().nan_to_num(0, 0, 0).abs().max().item()
    slack = largest * torch.finfo(eager.dtype).eps ** 0.5
    return bool(torch.allclose(replayed.double(), eager.double(), 0, slack, equal_nan=True))


def audit(
    rank: Rank,
    body: Callable[[], Any],
    recording: Recording,
    earlier: Sequence[OpLog],
    parts: Sequence[Part],
) -> None:
    """Runs `body`, takes that back, and replays. Its ops must be those of one of the `earlier`
    runs, the capture and the warm-up. Those differ if it takes another path under capture, as
    transformers does, and its results then differ by rounding."""
    log = OpLog()
    saved = Undo(device_of(rank), "that is too much to audit")
    for part in parts:
        outputs_of_part = vars(part.outputs) if isinstance(part, Drafter | Verifier) else {}
        for name, output in outputs_of_part.items():
            if isinstance(output, Array) and name != "status":
                saved.save(torch.from_dlpack(output), f"the {type(part).__name__}, for its {name},")
    try:
        result, _ = watch(body, log, saved, RunCalls())
        values = [
            _Value(f"what {by} writes", place, place.clone()) for place, by in saved.written()
        ]
        outputs = list(zip(tree_leaves(recording.result), tree_leaves(result), strict=False))
        values += [
            _Value(f"output {i}", replayed, eager.clone())
            for i, (replayed, eager) in enumerate(outputs)
            if isinstance(eager, torch.Tensor) and isinstance(replayed, torch.Tensor)
        ]
    finally:
        saved.restore()
    if all(each.lines != log.lines for each in earlier):
        i, then, now = max((each.first_change(log) for each in earlier), key=itemgetter(0))
        raise refusal(rank, "frozen-value", f"op {i} was captured as {then}, but is now {now}")
    for i, (then, now) in enumerate(outputs):
        if not isinstance(then, torch.Tensor) and then != now:
            raise refusal(rank, "frozen-value", f"output {i} was {then!r}, but is now {now!r}")
    recording.replay()
    same_ops = earlier[0].lines == log.lines
    for name, replayed, eager in values:
        if not _agree(replayed, eager, exactly=same_ops):
            reason = f"{name} differs between a replay and an eager run, " + (
                "though the ops are the same; code outside PyTorch's dispatcher holds a host "
                "value, or an op is not repeatable"
                if same_ops
                else "and the function runs other ops under capture"
            )
            raise refusal(rank, "frozen-value", reason)
