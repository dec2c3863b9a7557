"""Runs the rows in vLLM engines: starting side by side, and timing one at a time."""

import importlib.util
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from draftgraph._bench.report import Report, Result
from draftgraph._bench.rows import Baseline, Row, Workload
from draftgraph._bench.vllm.plan import Plan, pack_waves
from draftgraph._bench.worker import Worker, WorkerError

_SESSION = "draftgraph._bench.vllm.session:Session"
_FIGURES = {Workload.WHOLE_ROUND: "step_ms", Workload.PREFILL: "prefill_ms"}


def is_installed() -> bool:
    return importlib.util.find_spec("vllm") is not None


class Engines:
    def __init__(
        self, report: Report, results: dict[Row, Result], say: Callable[[str], None]
    ) -> None:
        self._report = report
        self._results = results
        self._say = say

    def run(self, plans: list[Plan], free_bytes: int) -> None:
        waves = pack_waves(plans, free_bytes)
        while waves:
            wave = waves.pop(0)
            for rest, error in self._run_wave(wave):
                # An engine takes a minute to start, so only crowding earns it a second try.
                if len(wave) > 1 and "memory" in str(error).lower():
                    self._say(f"an engine will start again alone: {error}")
                    waves.append([rest])
                else:
                    self._fail(rest, error)

    def _run_wave(self, wave: list[Plan]) -> list[tuple[Plan, WorkerError]]:
        """Returns what is left of each plan that failed, and why."""
        self._say(f"starting {len(wave)} vLLM engine{'s' * (len(wave) > 1)}")
        workers = [Worker(_SESSION, plan) for plan in wave]
        failures = []
        with ThreadPoolExecutor(len(wave)) as threads:
            try:
                errors = list(threads.map(self._start, workers))
                for plan, worker, error in zip(wave, workers, errors, strict=True):
                    if failure := (plan, error) if error else self._time(plan, worker):
                        failures.append(failure)
            finally:
                list(threads.map(Worker.stop, workers))
        return failures

    def _start(self, worker: Worker) -> WorkerError | None:
        try:
            self._report.vllm = worker.call("version")
        except WorkerError as error:
            return error
        return None

    def _time(self, plan: Plan, worker: Worker) -> tuple[Plan, WorkerError] | None:
        for done, row in enumerate(plan.rows):
            try:
                self._enter(row, worker.call("measure", row), plan.is_ours)
            except WorkerError as error:
                return replace(plan, rows=plan.rows[done:]), error
        return None

    def _enter(self, row: Row, times: dict[str, float], is_ours: bool) -> None:
        result = self._results[row]
        ms = times.pop(_FIGURES.get(row.workload, "propose_ms"))
        if is_ours:
            result.ms = ms
            result.details |= times
        else:
            result.vllm_ms = ms
        if not is_ours and row.workload is Workload.PLUGIN:
            result.details["vllm_step_ms"] = times["step_ms"]
        self._say(f"{row.name}{'' if is_ours else ', vLLM'}: {ms:.4f} ms")

    def _fail(self, plan: Plan, error: WorkerError) -> None:
        for row in plan.rows:
            self._results[row].errors["draftgraph" if plan.is_ours else Baseline.VLLM] = str(error)
            self._say(f"{row.name} failed in vLLM: {error}")
