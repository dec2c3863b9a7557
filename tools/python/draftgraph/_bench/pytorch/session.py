"""What a worker process does with PyTorch, for one row at a time."""

import os
import warnings
from typing import cast

import torch

from draftgraph import Error, _native
from draftgraph._bench.pytorch.attention import relative_error
from draftgraph._bench.pytorch.decoder import Function
from draftgraph._bench.pytorch.drafter import DraftStep, SelectChain
from draftgraph._bench.pytorch.round import WholeRound
from draftgraph._bench.pytorch.target import TargetPass
from draftgraph._bench.pytorch.timing import Step, time_step
from draftgraph._bench.rows import Baseline, Row, Workload

# Rounding differs once ops are fused, and 36 random layers magnify it. Unrelated outputs give 1.4.
_TOLERANCE = 0.5


def unchanged(function: Function) -> Function:
    return function


def _compiled(function: Function) -> Function:
    # The tuner keeps each candidate's least time, so workers that tune at once do not mislead it.
    options = {"coordinate_descent_tuning": True}
    return cast(Function, torch.compile(function, fullgraph=True, dynamic=False, options=options))


def _build(row: Row) -> DraftStep | SelectChain | TargetPass | WholeRound:
    shape = _native.find_shape(row.model)
    if row.workload is Workload.DRAFT:
        return DraftStep(shape, row.batch, row.context)
    if row.workload is Workload.SELECT:
        return SelectChain(shape, row.batch)
    if row.workload is Workload.WHOLE_ROUND:
        return WholeRound(shape, row.batch, row.context)
    prefill = row.workload is Workload.PREFILL
    return TargetPass(shape, row.batch, row.context, row.tokens, prefill)


class _Prepared:
    def __init__(self, row: Row, device: str) -> None:
        self.row = row
        with torch.device(device):
            self.model = _build(row)
        self.plain = self.model.make_step(unchanged)
        self.expected = self.plain()[0]
        self.compiled: Step | None = None


class Session:
    def __init__(self, device: str, compile_threads: int) -> None:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(compile_threads))
        # An attention kernel that does not suit a shape warns before it refuses.
        warnings.filterwarnings("ignore", module=r"draftgraph\._bench\.pytorch\.attention")
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.bfloat16)
        torch.manual_seed(0)
        if device != "cpu":
            torch.cuda.set_device(device)
        # Loads cuBLAS now, while all workers start side by side.
        torch.ones(8, 8, device=device).matrix_power(2).cpu()
        self._device = device
        self._prepared: _Prepared | None = None

    def version(self) -> str:
        return str(torch.__version__)

    def prepare(self, row: Row) -> None:
        """Makes the weights, and chooses the attention kernel by timing."""
        self._open(row)

    def compile(self, row: Row) -> None:
        self._compiled_step(self._open(row))

    def time(self, row: Row, baseline: Baseline) -> tuple[float, dict[str, str]]:
        prepared = self._open(row)
        ms, outputs = time_step(
            self._compiled_step(prepared) if baseline is Baseline.COMPILE else prepared.plain,
            self._device,
            in_graph=baseline is not Baseline.EAGER,
            cold=row.workload is Workload.SELECT,
        )
        error = relative_error(outputs[0], prepared.expected)
        if not error < _TOLERANCE:
            raise Error(f"it took {ms:.4f} ms, but its output is {error:.0%} off the eager one's")
        if isinstance(prepared.model, SelectChain):
            return ms, {}
        return ms, {"pytorch_attention": prepared.model.context.attend.__name__}

    def _open(self, row: Row) -> _Prepared:
        if self._prepared is None or self._prepared.row != row:
            if self._prepared is not None and self._prepared.compiled is not None:
                torch.compiler.reset()  # or a few shapes would exhaust its limit on recompiling
            self._prepared = None  # frees the last row's weights first
            self._prepared = _Prepared(row, self._device)
        return self._prepared

    @staticmethod
    def _compiled_step(prepared: _Prepared) -> Step:
        if prepared.compiled is None:
            prepared.compiled = prepared.model.make_step(_compiled)
            prepared.compiled()[0].cpu()  # compiles, tunes, and leaves the GPU idle
        return prepared.compiled
