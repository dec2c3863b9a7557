"""What an engine has done since it started, for a server to export."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from draftgraph import _native
from draftgraph._memory_use import MemoryUse, read_use

T = TypeVar("T")


@dataclass(frozen=True)
class DeviceTimes:
    """By the device's own clock. Their sum over an interval is how long it was busy."""

    prefill: float
    draft: float
    verify: float
    accept: float
    insert: float


@dataclass(frozen=True)
class HostTimes:
    plan: float  # scheduling and enqueuing
    wait: float  # for the device and the other ranks


@dataclass(frozen=True)
class GraphStats:
    hits: int
    captures: int  # all at start-up
    rows: int  # that the target ran for requests, in rounds and prompts
    padding_rows: int


@dataclass(frozen=True)
class EngineStats:
    """Times, graphs and memory are those of this process's first rank."""

    waiting: int  # now, preempted requests included
    running: int
    finished: int  # cancelled requests included
    cancelled: int
    preemptions: int
    prefill_tokens: int  # that ran, again after a preemption too
    cached_tokens: int  # of prompts, which did not have to
    output_tokens: int
    rounds: int
    # For each position of a draft: how often the target ran on it, and how often it was kept.
    verified: list[int]
    accepted: list[int]
    device_ms: DeviceTimes
    host_ms: HostTimes
    graphs: GraphStats
    memory: MemoryUse
    # Tokens for each request and round: the drafts that were kept, and one more.
    accepted_length: float
    # While nearly all drafts are rejected, one says so and names the likely causes.
    warnings: list[str]


def _read(kind: type[T], native: object, **parts: object) -> T:
    record: Any = kind
    return kind(**{field.name: getattr(native, field.name) for field in fields(record)} | parts)


def read_stats(native: _native.EngineStats) -> EngineStats:
    return _read(
        EngineStats,
        native,
        device_ms=_read(DeviceTimes, native.device_ms),
        host_ms=_read(HostTimes, native.host_ms),
        graphs=_read(GraphStats, native.graphs),
        memory=read_use(native.memory),
    )
