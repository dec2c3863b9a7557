"""A whole run: our side of every row, the floors, and then vLLM's and PyTorch's."""

from collections.abc import Callable

from draftgraph import Error
from draftgraph._bench import baselines, floors, ours
from draftgraph._bench.report import Report, Result
from draftgraph._bench.rows import Baseline, Row, Workload
from draftgraph._bench.vllm import engines
from draftgraph._bench.vllm.plan import plan_engines
from draftgraph._bench.worker import Worker, WorkerError
from draftgraph._commands.placement import Backend, Placement


class Run:
    def __init__(
        self,
        placement: Placement,
        rows: list[Row],
        asked: list[Baseline] | None,
        tflops: float,
        say: Callable[[str], None],
    ) -> None:
        """`asked` replaces each row's usual baselines."""
        self._placement = placement
        self._on_cpu = placement.group.evidence == "cpu-model"
        self._asked = asked
        self._say = say
        if asked and self._on_cpu and Baseline.GRAPH in asked:
            raise Error("the graph baseline needs a GPU; on the CPU there are eager and compile")
        if asked and Baseline.VLLM in asked and not engines.is_installed():
            raise Error("--baselines vllm needs vLLM, which is not installed")
        if not engines.is_installed():
            rows = [row for row in rows if row.workload is not Workload.PLUGIN]
            if not rows:
                raise Error("the group vllm needs vLLM, which is not installed")
        if asked and not baselines.is_installed():
            raise Error("--baselines needs PyTorch, which is not installed")
        if not baselines.is_installed():
            rows = [row for row in rows if row.workload is not Workload.PYTHON_CALL]
            if not rows:
                raise Error("python-draft needs PyTorch, which is not installed")
        rows = [row.shrunk() for row in rows] if self._on_cpu else rows
        self._results = {row: self._empty_result(row) for row in rows}
        self._report = Report(
            placement.group.device_name, tflops, results=list(self._results.values())
        )

    def measure(self) -> Report:
        self._measure_ours()
        self._measure_in_vllm()
        self._measure_in_pytorch()
        return self._report

    def _empty_result(self, row: Row) -> Result:
        on_whole_group = self._on_cpu or row.workload is Workload.SHARDED_DRAFT
        devices = self._placement.devices
        shares = row.workload is Workload.SHARDED_DRAFT and len(set(devices)) < len(devices)
        return Result(
            row.name,
            row.group,
            f"{row.title} that share a device" if shares else row.title,
            self._placement.group.evidence if on_whole_group else "one-gpu",
            row.batch,
            row.mean_context,
            projected=row.workload is Workload.PROJECTION,
            reach_ms=row.reach_ms,
            details={} if row.reach_mib is None else {"reach_mib": row.reach_mib},
        )

    def _measure_ours(self) -> None:
        # Capture goes first, so that it pays for loading the kernels as a new server does. The
        # other main rows follow, since a card stays a little slower for a while after heavy work.
        # The guards leave it nearly idle, which is no state to time a kernel from either.
        rows = sorted(
            (row for row in self._results if row.workload is not Workload.PLUGIN),
            key=lambda row: (
                row.workload is not Workload.CAPTURE,
                row.group != "main",
                row.group == "memory",
                row.workload is Workload.PYTHON_CALL,
                row.workload in (Workload.LAUNCH_GUARDS, Workload.REPLAY_GUARDS),
                ours.loading_key(row),
            ),
        )
        backend = Backend.CPU if self._on_cpu else Backend.CUDA
        worker = Worker(f"{ours.__name__}:Session", backend, self._placement.devices, rows)
        try:
            for row in rows:
                if row.workload in (Workload.LOAD, Workload.PLAN):
                    worker.stop()  # so that they count what a new process takes
                self._measure_row(worker, row)
            self._add_floors(worker)
        finally:
            worker.stop()

    def _measure_row(self, worker: Worker, row: Row) -> None:
        result = self._results[row]
        try:
            result.ms, details = worker.call("measure", row)
        except WorkerError as error:
            result.errors["draftgraph"] = str(error)
            self._say(f"{row.name} failed: {error}")
            return
        result.floor_ms = details.pop("floor_ms", None)
        result.reach_ms = details.pop("reach_ms", result.reach_ms)
        result.neighbour_batch = details.pop("neighbour_batch", None)
        result.neighbour_ms = details.pop("neighbour_ms", None)
        result.details = details | result.details
        self._say(f"{row.name}: {result.ms:.4f} ms")

    def _add_floors(self, worker: Worker) -> None:
        try:
            bandwidth = self._report.bytes_per_second = worker.call("bandwidth")
        except WorkerError as error:
            for result in self._results.values():
                result.errors["floor"] = str(error)
            return
        for row, result in self._results.items():
            if work := floors.work_of(row, len(set(self._placement.devices))):
                result.floor_ms = work.floor_ms(bandwidth, self._report.tflops)
                if row.reach_floors:
                    result.reach_ms = row.reach_floors * result.floor_ms

    def _baselines_for(self, row: Row) -> list[Baseline]:
        if self._asked is not None:
            wanted = self._asked
        elif self._on_cpu:
            wanted = [Baseline.EAGER]
        else:
            wanted = list(Baseline) if row.group == "main" else [Baseline.VLLM, Baseline.GRAPH]
        return [baseline for baseline in row.baselines if baseline in wanted]

    def _measure_in_vllm(self) -> None:
        plugged_in = [row for row in self._results if row.workload is Workload.PLUGIN]
        peers = [row for row in self._results if Baseline.VLLM in self._baselines_for(row)]
        if peers and not engines.is_installed():
            self._report.vllm = "not installed"
            return
        device = None if self._on_cpu else self._placement.devices[0]
        plans = plan_engines(plugged_in, True, device) + plan_engines(peers, False, device)
        free_bytes = 0 if self._on_cpu else self._placement.group.available_memory()
        engines.Engines(self._report, self._results, self._say).run(plans, free_bytes)

    def _measure_in_pytorch(self) -> None:
        _, *in_pytorch = Baseline
        jobs = [
            baselines.Job(row, chosen, result)
            for row, result in self._results.items()
            if (chosen := [one for one in self._baselines_for(row) if one in in_pytorch])
        ]
        if not jobs:
            return
        if not baselines.is_installed():
            self._report.pytorch = "not installed, so there are no baselines"
            return
        device = "cpu" if self._on_cpu else f"cuda:{self._placement.devices[0]}"
        pytorch = baselines.Baselines(device, jobs, self._say)
        try:
            self._report.pytorch = pytorch.start()
            pytorch.run()
        except WorkerError as error:
            self._report.pytorch = f"cannot run on {device}"
            for job in jobs:
                job.result.errors |= dict.fromkeys(job.baselines, str(error))
        finally:
            pytorch.stop()
