"""Turns the device flags into a group of ranks."""

from dataclasses import dataclass
from enum import StrEnum

from draftgraph import Error, _native

MAX_RANKS = 64


class Backend(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class Precision(StrEnum):
    AUTO = "auto"
    BF16 = "bf16"
    FP16 = "fp16"
    FP32 = "fp32"


@dataclass(frozen=True)
class Placement:
    group: _native.RankGroup
    devices: list[int]
    dtype: _native.DType

    def describe(self) -> str:
        ranks = "1 rank" if len(self.devices) == 1 else f"{len(self.devices)} ranks"
        count = len(set(self.devices))
        if self.group.evidence == "cpu-model":
            where = f"{count} virtual device{'s' if count > 1 else ''} on the CPU"
        else:
            where = f"{count} x {self.group.device_name}"
        return f"{ranks}, {where}, {self.dtype.name} [{self.group.evidence}]"


def place(
    backend: Backend,
    precision: Precision,
    tp: int | None = None,
    devices: list[int] | None = None,
    default_cpu_ranks: int = 1,
) -> Placement:
    if backend is Backend.CUDA and precision is Precision.FP32:
        raise Error("fp32 runs on the CPU model only; use --backend cpu, or --dtype bf16 or fp16")
    on_gpu = backend is Backend.CUDA or (
        backend is Backend.AUTO
        and precision is not Precision.FP32
        and _native.cuda_device_count() > 0
    )
    if devices is not None and tp is not None and tp != len(devices):
        raise Error(f"--tp is {tp}, but --devices lists {len(devices)}; give one device a rank")
    chosen = devices or list(range(tp or (1 if on_gpu else default_cpu_ranks)))

    if on_gpu:
        driver = _native.make_cuda_driver()
        if devices is None and len(chosen) > driver.device_count():
            shared = ",".join(str(rank % driver.device_count()) for rank in chosen)
            raise Error(
                f"--tp {tp} needs {tp} GPUs, and this machine has {driver.device_count()}; "
                f"use --devices {shared} to share, or --backend cpu"
            )
    else:
        driver = _native.make_cpu_driver(max(1, min(max(chosen) + 1, MAX_RANKS)))
    if precision is Precision.AUTO:
        precision = Precision.BF16 if on_gpu else Precision.FP32
    return Placement(_native.RankGroup(driver, chosen), chosen, _native.DType[precision.value])
