"""Times a speculator where it runs: inside vLLM's steps, straight after the target."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

import torch

from draftgraph import Batch, CaptureContext, Error

_HEAD_START_CYCLES = 12_000_000  # about 7 ms, several times what the host needs for a propose()


class _HostEvent:
    """A virtual device has finished when its call returns."""

    def record(self) -> None:
        self.ms = time.perf_counter() * 1e3

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: "_HostEvent") -> float:
        return end.ms - self.ms


class BareStep:
    """Our insert and draft as one graph, on arguments that are already as the drafter wants."""

    def __init__(self, speculator: Any) -> None:
        self._drafter = speculator.drafter
        self._is_sampled = speculator.draft_logits is not None
        self._fixed: list[torch.Tensor] = []

    def prepare(self, batch: Any, *arguments: Any) -> Callable[[], torch.Tensor]:
        """Takes propose()'s arguments, and returns what is left to do."""
        _, _, _, taps, _, rejected, anchors, _, temperatures, seeds = arguments
        slots, offsets = batch.idx_mapping, batch.query_start_loc[: batch.num_reqs + 1]
        starts, counts = batch.positions[offsets[:-1]], offsets.diff() - rejected
        joined = torch.cat([tap[: batch.num_tokens] for tap in taps], dim=-1)
        values = [joined, starts, counts, slots, starts + counts, anchors.view(-1)[slots]]
        values += [temperatures[slots], seeds[slots]] if self._is_sampled else []
        if not self._fixed:
            self._fixed = [value.clone() for value in values]
            self._graph = CaptureContext(self._drafter.rank).capture(self._record)
        for fixed, value in zip(self._fixed, values, strict=True):
            fixed.copy_(value)
        return partial(self._replay, torch.from_dlpack(self._drafter.outputs.checked_tokens))

    def _record(self) -> None:
        taps, starts, counts, *columns = self._fixed
        self._drafter.insert(taps, columns[0], starts, counts=counts)
        self._drafter.draft(Batch(*columns))

    def _replay(self, drafts: torch.Tensor) -> torch.Tensor:
        self._graph.replay()
        return drafts[: len(self._fixed[1])]


class Stopwatch:
    """While it is open, it stands in for the speculator's propose(). Each opening is one run."""

    def __init__(self, speculator: Any, batch: int, with_bare_step: bool, is_shallow: bool) -> None:
        """With the bare step, the two take turns, so that both meet the same card and contexts."""
        self._batch = batch
        self._speculator = speculator
        self._propose = speculator.propose
        self._bare = BareStep(speculator) if with_bare_step else None
        self._runs = 0
        self._pending: list[tuple[str, Any, Any]] = []
        self._ms: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        is_gpu = speculator.device.type == "cuda"
        self._event = partial(torch.cuda.Event, enable_timing=True) if is_gpu else _HostEvent
        # A whole target keeps the device busy while the host launches the drafter's kernels. After
        # a shallow one the device would wait for each, and that would count against the drafter.
        self._needs_head_start = is_gpu and is_shallow

    def __enter__(self) -> "Stopwatch":
        self._speculator.propose = self._timed
        return self

    def __exit__(self, *error: object) -> None:
        self._speculator.propose = self._propose
        for step, (name, start, end) in enumerate(self._pending):
            end.synchronize()
            self._ms[name][step].append(start.elapsed_time(end))
        self._pending.clear()
        self._runs += 1

    def times(self) -> dict[str, float]:
        """The mean of the steps, whose contexts grow, each at its median over the runs. A single
        run has only its steps to outvote a disturbance."""
        middle = fmean if self._runs > 1 else median
        return {name: middle(map(median, steps.values())) for name, steps in self._ms.items()}

    def _timed(self, *arguments: Any, **options: Any) -> torch.Tensor:
        if (count := arguments[0].num_reqs) != self._batch:
            raise Error(f"a step had {count} of {self._batch} requests, so its time means nothing")
        name = "propose_ms"
        call: Callable[[], torch.Tensor] = partial(self._propose, *arguments, **options)
        if self._bare is not None and (self._runs + len(self._pending)) % 2:
            name, call = "bare_ms", self._bare.prepare(*arguments)
        start, end = self._event(), self._event()
        if self._needs_head_start:
            torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        drafts = call()
        end.record()
        self._pending.append((name, start, end))
        return drafts
