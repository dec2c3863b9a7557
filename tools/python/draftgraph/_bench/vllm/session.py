"""One vLLM engine on dummy weights, in a Worker's process."""

import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from draftgraph import Error, _native
from draftgraph._bench.rows import Row
from draftgraph._bench.vllm.configs import write_configs

_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that its speculator is within reach
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
_SLACK_TOKENS = 192  # that a request may hold beyond its timed steps


class Session:
    def __init__(self, device: int | None, rows: list[Row], is_ours: bool) -> None:
        """The rows have one model, and are all greedy or all sampled. No device is the CPU."""
        os.environ.update(_ENVIRONMENT)
        if device is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = (
                visible.split(",")[device] if visible else str(device)
            )
        import vllm

        self._on_gpu, self._is_ours = device is not None, is_ours
        self._measured: dict[tuple[int, int, int], dict[str, float]] = {}
        self._warm_steps, self._steps, self._runs = (6, 32, 3) if self._on_gpu else (1, 2, 1)
        shape = self._shape = _native.find_shape(rows[0].model)
        self._width = shape.drafts + 1
        growth = self._width * (self._warm_steps + self._steps) + _SLACK_TOKENS
        longest = growth + max(max(row.context, row.longest) for row in rows)
        tokens = max(row.batch * (row.mean_context + growth) for row in rows)
        token_bytes = 4 * (shape.layers + shape.draft_layers) * shape.kv_heads * shape.head_size
        self._folder = tempfile.TemporaryDirectory()
        target, drafter = write_configs(shape, longest, Path(self._folder.name))
        self._engine = vllm.LLM(
            target,
            compilation_config={
                "cudagraph_capture_sizes": sorted({row.batch * self._width for row in rows})
            },
            enable_prefix_caching=False,
            enforce_eager=not self._on_gpu,
            gpu_memory_utilization=0.1,  # only a check, since the next line sizes the cache
            kv_cache_memory_bytes=(tokens + _SLACK_TOKENS) * token_bytes,
            load_format="dummy",
            max_model_len=longest,
            max_num_seqs=max(row.batch for row in rows),
            skip_tokenizer_init=True,
            speculative_config={
                "method": "draftgraph" if is_ours else "dspark",
                "model": drafter,
                "num_speculative_tokens": shape.drafts,
                "draft_sample_method": "greedy" if rows[0].is_greedy else "probabilistic",
                # Every draft is kept, so that both drafters insert as many rows as our own rows do.
                "rejection_sample_method": "synthetic",
                "synthetic_acceptance_length": self._width,
            },
        ).llm_engine
        executor = self._engine.engine_core.engine_core.model_executor
        self._speculator = executor.driver_worker.worker.model_runner.speculator

    def version(self) -> str:
        import vllm

        return str(vllm.__version__)

    def measure(self, row: Row) -> dict[str, float]:
        """`step_ms` and `propose_ms`, and with our drafter `bare_ms`."""
        load = (row.batch, row.context, row.longest)  # a draft's row and a round's may share one
        if load not in self._measured:
            self._measured[load] = self._time(row)
        return self._measured[load]

    def _time(self, row: Row) -> dict[str, float]:
        from draftgraph._bench.vllm.timing import Stopwatch

        for _ in range(2):  # the first time, it compiles kernels
            with self._decoding(row):
                start = time.perf_counter()
                self._step(self._steps)
                step_ms = (time.perf_counter() - start) * 1e3 / self._steps
        stopwatch = Stopwatch(self._speculator, self._is_ours)
        for _ in range(self._runs * (2 if self._is_ours else 1)):  # ours has every other step
            with self._decoding(row), stopwatch:
                self._step(self._steps)
        if self._is_ours and (faults := self._speculator.monitor.faults()):
            raise Error(f"the drafter had faults, so the times mean nothing: {faults}")
        return stopwatch.times() | {"step_ms": step_ms}

    @contextmanager
    def _decoding(self, row: Row) -> Iterator[None]:
        """The middle one of the steps that follow has the row's context."""
        from vllm import SamplingParams

        settings = SamplingParams(
            temperature=0 if row.is_greedy else 1, max_tokens=None, ignore_eos=True
        )
        ahead = self._width * (self._warm_steps + self._steps // 2)
        contexts = [row.longest or row.context] + [row.context] * (row.batch - 1)
        requests = [f"{time.monotonic_ns()}-{index}" for index in range(row.batch)]
        for request, context in zip(requests, contexts, strict=True):
            prompt = random.choices(range(self._shape.vocabulary), k=max(context - ahead, 1))
            self._engine.add_request(request, {"prompt_token_ids": prompt}, settings)
        waiting = set(requests)
        while waiting:
            waiting -= {output.request_id for output in self._step(1)}
        self._step(self._warm_steps)
        yield
        self._engine.abort_request(requests)
        self._step(3)  # those in flight

    def _step(self, count: int) -> list[Any]:
        return [output for _ in range(count) for output in self._engine.step()]
