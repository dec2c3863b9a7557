"""Gives the rows to vLLM engines, one at a time, and enters what they measure."""

import importlib.util
from collections.abc import Callable
from itertools import groupby

from draftgraph._bench.report import Report, Result
from draftgraph._bench.rows import Baseline, Row, Workload
from draftgraph._bench.worker import Worker, WorkerError


def is_installed() -> bool:
    return importlib.util.find_spec("vllm") is not None


def _engine_key(row: Row) -> tuple[str, bool]:
    return row.model, row.is_greedy


class Engines:
    def __init__(self, device: int | None, report: Report, say: Callable[[str], None]) -> None:
        self._device = device
        self._report = report
        self._say = say

    def run(self, results: dict[Row, Result], is_ours: bool) -> None:
        for _, group in groupby(sorted(results, key=_engine_key), _engine_key):
            rows = list(group)
            session = "draftgraph._bench.vllm.session:Session"
            worker = Worker(session, self._device, rows, is_ours)
            try:
                self._report.vllm = worker.call("version")
                while rows:
                    self._enter(rows[0], results[rows[0]], worker.call("measure", rows[0]), is_ours)
                    rows = rows[1:]
            except (
                WorkerError
            ) as error:  # an engine takes minutes to start, so it is not tried again
                for row in rows:
                    results[row].errors["draftgraph" if is_ours else Baseline.VLLM] = str(error)
                    self._say(f"{row.name} failed in vLLM: {error}")
            finally:
                worker.stop()

    def _enter(self, row: Row, result: Result, times: dict[str, float], is_ours: bool) -> None:
        ms = times.pop("step_ms" if row.workload is Workload.WHOLE_ROUND else "propose_ms")
        if is_ours:
            result.ms = ms
            result.details |= times
        else:
            result.vllm_ms = ms
        if not is_ours and row.workload is Workload.PLUGIN:
            result.details["vllm_step_ms"] = times["step_ms"]
        self._say(f"{row.name}{'' if is_ours else ', vLLM'}: {ms:.4f} ms")
