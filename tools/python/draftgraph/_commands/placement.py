"""Turns the device flags into a group of ranks."""

from dataclasses import dataclass
from datetime import timedelta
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


class Transport(StrEnum):
    AUTO = "auto"
    PEER = "peer"
    NCCL = "nccl"


@dataclass(frozen=True)
class Links:
    """How ranks reach each other."""

    transport: Transport = Transport.AUTO
    deadline_seconds: float | None = None
    join_launcher: bool = False  # be one rank, if a launcher started this process

    def deadlines(self) -> _native.Deadlines:
        if self.deadline_seconds is None:
            return _native.Deadlines()
        if not 0.001 <= self.deadline_seconds <= 86_400:
            raise Error(f"--deadline takes 0.001 to 86400 seconds, not {self.deadline_seconds}")
        limit = timedelta(seconds=self.deadline_seconds)
        return _native.Deadlines(host=limit, device=limit, nccl_grace=limit)


@dataclass(frozen=True)
class Placement:
    group: _native.RankGroup
    devices: list[int]  # of this process's ranks
    dtype: _native.DType
    first_rank: int = 0

    def describe(self) -> str:
        size = self.group.world_size
        ranks = "1 rank" if size == 1 else f"{size} ranks"
        if size > len(self.devices):
            ranks += " in processes of their own"
        count = self.group.card_count
        if self.group.evidence == "cpu-model":
            where = f"{count} virtual device{'s' if count > 1 else ''} on the CPU"
        else:
            where = f"{count} x {self.group.device_name}"
        return f"{ranks}, {where}, {self.dtype.name} [{self.group.evidence}]"


def _threads(
    on_gpu: bool, tp: int | None, devices: list[int] | None, default_ranks: int
) -> tuple[_native.Driver, list[int]]:
    chosen = devices or list(range(tp or default_ranks))
    if not on_gpu:
        return _native.make_cpu_driver(max(1, min(max(chosen) + 1, MAX_RANKS))), chosen
    driver = _native.make_cuda_driver()
    if devices is None and len(chosen) > driver.device_count():
        shared = ",".join(str(rank % driver.device_count()) for rank in chosen)
        raise Error(
            f"--tp {tp} needs {tp} GPUs, and this machine has {driver.device_count()}; "
            f"use --devices {shared} to share, or --backend cpu"
        )
    return driver, chosen


def _one_process(
    on_gpu: bool, tp: int | None, devices: list[int] | None, member: _native.Membership
) -> tuple[_native.Driver, int]:
    asked = len(devices) if devices else tp
    if asked not in (None, member.world_size):
        flag = f"--devices lists {asked}" if devices else f"--tp is {asked}"
        raise Error(f"{flag}, but the launcher started {member.world_size} ranks")
    device = devices[member.rank] if devices else member.device
    if not on_gpu:
        return _native.make_cpu_driver(device + 1), device
    driver = _native.make_cuda_driver()
    # A launcher may show each process only its own card.
    return driver, device if devices else device % driver.device_count()


def place(
    backend: Backend,
    precision: Precision,
    tp: int | None = None,
    devices: list[int] | None = None,
    default_cpu_ranks: int = 1,
    links: Links | None = None,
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
    if precision is Precision.AUTO:
        precision = Precision.BF16 if on_gpu else Precision.FP32
    dtype = _native.DType[precision.value]
    links = links or Links()
    deadlines = links.deadlines()
    # A command runs no collectives but the library's own.
    transport = _native.TransportOptions(_native.Transport[links.transport.value], spare_sms=0)

    member = _native.membership_from_launcher(deadlines) if links.join_launcher else None
    if member is None or member.world_size == 1:
        driver, chosen = _threads(on_gpu, tp, devices, 1 if on_gpu else default_cpu_ranks)
        return Placement(_native.RankGroup(driver, chosen, deadlines, transport), chosen, dtype)
    driver, member.device = _one_process(on_gpu, tp, devices, member)
    group = _native.RankGroup(driver, member, deadlines, transport)
    return Placement(group, [member.device], dtype, member.rank)
