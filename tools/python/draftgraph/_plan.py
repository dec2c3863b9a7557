"""What loading something would take, found without a device and without allocating it."""

from collections.abc import Callable
from dataclasses import dataclass

from draftgraph import _native
from draftgraph._arguments import int32
from draftgraph._group import RankGroup
from draftgraph._memory_use import MemoryUse, read_use
from draftgraph._rank import Rank


@dataclass(frozen=True)
class MemoryPlan:
    """Of one rank. It leaves out CUDA's own context and code, and NCCL's buffers."""

    device: MemoryUse  # `current` is what stays once it is loaded
    pinned_host_bytes: int


def plan_group(load: Callable[[_native.RankGroup], object], world_size: int) -> list[MemoryPlan]:
    loaded: list[object] = []  # kept until the figures have been read
    plans = _native.plan_memory(world_size, lambda group: loaded.append(load(group)))
    return [MemoryPlan(read_use(plan.device), plan.pinned_host_bytes) for plan in plans]


def plan_memory(load: Callable[[Rank], object], world_size: int = 1) -> list[MemoryPlan]:
    """Runs `load` for each rank of a group of make-believe H100s, whose memory holds nothing.
    It returns what it has made, such as a Drafter. Tensors that it lends are the CPU's."""
    size = int32("world_size", world_size)
    return plan_group(lambda group: RankGroup._of(group, range(size)).run(load), size)
