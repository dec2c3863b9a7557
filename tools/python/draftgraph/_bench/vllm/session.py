"""One vLLM engine and the requests that time it, in a Worker's process."""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from draftgraph import Error
from draftgraph._bench.rows import Row
from draftgraph._bench.vllm.plan import Plan
from draftgraph._bench.vllm.start import start_engine


class Session:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._measured: dict[tuple[int, ...], dict[str, float]] = {}
        self._folder = tempfile.TemporaryDirectory()
        self._engine = start_engine(plan, Path(self._folder.name))
        executor = self._engine.engine_core.engine_core.model_executor
        self._speculator = executor.driver_worker.worker.model_runner.speculator

    def version(self) -> str:
        import vllm

        return str(vllm.__version__)

    def measure(self, row: Row) -> dict[str, float]:
        """`step_ms` and `propose_ms`, and with our drafter `bare_ms`. With none, `prefill_ms`."""
        if not self._plan.has_drafter:
            return {"prefill_ms": self._time_prompts(row)}
        load = row.every_context  # a draft's row and a round's may share one
        if load not in self._measured:
            self._measured[load] = self._time_decoding(row)
        return self._measured[load]

    def _time_prompts(self, row: Row) -> float:
        times = []
        for _ in range(1 + self._plan.pace.runs):  # the first time, it compiles kernels
            requests = self._add([row.tokens] * row.batch, temperature=0, max_tokens=1)
            start = time.perf_counter()
            self._await_first_tokens(requests)
            times.append((time.perf_counter() - start) * 1e3)
        return median(times[1:])

    def _time_decoding(self, row: Row) -> dict[str, float]:
        from draftgraph._bench.vllm.timing import Stopwatch

        plan = self._plan
        stopwatch = Stopwatch(self._speculator, row.batch, plan.is_ours, plan.is_shallow)
        runs = plan.pace.runs * (2 if plan.is_ours else 1)  # ours has every other step
        step_times = [self._run(row, stopwatch) for _ in range(runs)]
        if plan.is_ours:
            step_times = [self._run(row, nullcontext())]  # with no bare step to prepare
            if faults := self._speculator.monitor.faults():
                raise Error(f"the drafter had faults, so the times mean nothing: {faults}")
        return stopwatch.times() | {"step_ms": median(step_times)}

    def _run(self, row: Row, stopwatch: Any) -> float:
        """Returns the mean step on the host's clock."""
        steps = self._plan.pace.steps
        with self._decoding(row), stopwatch:
            start = time.perf_counter()
            self._step(steps)
            return (time.perf_counter() - start) * 1e3 / steps

    @contextmanager
    def _decoding(self, row: Row) -> Iterator[None]:
        """The middle one of the steps that follow has the row's contexts."""
        requests = self._add(self._plan.prompt_lengths(row), temperature=0 if row.is_greedy else 1)
        self._await_first_tokens(requests)
        self._step(self._plan.pace.warm_steps)
        yield
        self._engine.abort_request(requests)
        self._step(3)  # those in flight

    def _add(
        self, lengths: list[int], temperature: float, max_tokens: int | None = None
    ) -> list[str]:
        from vllm import SamplingParams

        settings = SamplingParams(temperature=temperature, max_tokens=max_tokens, ignore_eos=True)
        tokens = range(self._plan.shape.vocabulary)
        requests = [f"{time.monotonic_ns()}-{index}" for index in range(len(lengths))]
        for request, length in zip(requests, lengths, strict=True):
            prompt = random.choices(tokens, k=length)
            self._engine.add_request(request, {"prompt_token_ids": prompt}, settings)
        return requests

    def _await_first_tokens(self, requests: list[str]) -> None:
        waiting = set(requests)
        while waiting:
            waiting -= {output.request_id for output in self._step(1)}

    def _step(self, count: int) -> list[Any]:
        return [output for _ in range(count) for output in self._engine.step()]
