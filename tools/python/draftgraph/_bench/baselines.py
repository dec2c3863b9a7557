"""Runs the PyTorch baselines: compiling side by side, and timing one at a time."""

import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from draftgraph._bench.report import Result
from draftgraph._bench.rows import Baseline, Row
from draftgraph._bench.worker import Worker, WorkerError

_MAX_WORKERS = 5  # each holds a model on the GPU


@dataclass
class Job:
    row: Row
    baselines: list[Baseline]
    result: Result


def is_installed() -> bool:
    return importlib.util.find_spec("torch") is not None


class Baselines:
    def __init__(self, device: str, jobs: list[Job], say: Callable[[str], None]) -> None:
        self._compiled = [job for job in jobs if Baseline.COMPILE in job.baselines]
        self._others = [job for job in jobs if Baseline.COMPILE not in job.baselines]
        self._say = say
        cores = len(os.sched_getaffinity(0))
        count = max(1, min(len(self._compiled), cores, _MAX_WORKERS))
        session = "draftgraph._bench.pytorch.session:Session"
        self._workers = [Worker(session, device, -(-cores // count)) for _ in range(count)]

    def start(self) -> str:
        """Returns PyTorch's version. Raises WorkerError if it cannot use the device."""
        with ThreadPoolExecutor(len(self._workers)) as threads:
            return str(max(threads.map(lambda worker: worker.call("version"), self._workers)))

    def run(self) -> None:
        for first in range(0, len(self._compiled), len(self._workers)):
            self._run_compiled(list(zip(self._workers, self._compiled[first:], strict=False)))
        for job in self._others:
            for baseline in job.baselines:
                self._time(self._workers[0], job, baseline)

    def stop(self) -> None:
        with ThreadPoolExecutor(len(self._workers)) as threads:
            list(threads.map(Worker.stop, self._workers))

    def _run_compiled(self, wave: list[tuple[Worker, Job]]) -> None:
        for worker, job in wave:
            for baseline in job.baselines:
                if baseline is not Baseline.COMPILE:
                    self._time(worker, job, baseline)
        # Preparing times the attention kernels, so it too needs the GPU to itself.
        wave = [pair for pair in wave if self._advance("prepare", *pair)]
        self._say(f"compiling {', '.join(job.row.name for _, job in wave)}")
        with ThreadPoolExecutor(len(self._workers)) as threads:
            ready = list(threads.map(lambda pair: self._advance("compile", *pair), wave))
        for (worker, job), is_ready in zip(wave, ready, strict=True):
            if is_ready:
                self._time(worker, job, Baseline.COMPILE)

    def _advance(self, stage: str, worker: Worker, job: Job) -> bool:
        try:
            worker.call(stage, job.row)
        except WorkerError as error:
            self._fail(job, Baseline.COMPILE, error)
            return False
        return True

    def _time(self, worker: Worker, job: Job, baseline: Baseline) -> None:
        try:
            ms, details = worker.call("time", job.row, baseline)
        except WorkerError as error:
            self._fail(job, baseline, error)
            return
        job.result.pytorch_ms[baseline] = ms
        job.result.details |= details
        self._say(f"{job.row.name}, PyTorch {baseline}: {ms:.4f} ms")

    def _fail(self, job: Job, baseline: Baseline, error: WorkerError) -> None:
        job.result.errors[baseline] = str(error)
        self._say(f"{job.row.name}, PyTorch {baseline} failed: {error}")
