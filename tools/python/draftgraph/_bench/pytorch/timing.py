"""Median times of a step, between device events where there is a GPU."""

import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median

import torch
from torch import Tensor

Step = Callable[[], tuple[Tensor, ...]]

_WARMUPS = 3
_BUDGET_MS = 200
_FLUSH_BYTES = 512 << 20


def _warm_device_times(run: Callable[[], object], count: int) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for mark in marks:
        run()
        mark.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairwise(marks)]


def _cold_device_times(run: Callable[[], object], count: int) -> list[float]:
    # Reading leaves L2 full of clean lines, so the step pays for no write-back.
    filler = torch.zeros(_FLUSH_BYTES // 4, dtype=torch.float32, device="cuda")
    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in marks:
        filler.sum()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in marks]


def _host_time(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - began)


def time_step(
    step: Step, device: str, *, in_graph: bool, cold: bool = False, budget_ms: float = _BUDGET_MS
) -> tuple[float, tuple[Tensor, ...]]:
    """Returns ms, and the step's outputs. A CPU has neither graphs nor a cache flush."""
    for _ in range(_WARMUPS):
        outputs = step()
    if device == "cpu":
        return median(_host_time(step) for _ in range(_WARMUPS)), outputs
    run: Callable[[], object] = step
    if in_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = step()
        run = graph.replay
    device_times = _cold_device_times if cold else _warm_device_times
    estimate = median(device_times(run, _WARMUPS))
    return median(device_times(run, min(max(int(budget_ms / estimate), 10), 200))), outputs
