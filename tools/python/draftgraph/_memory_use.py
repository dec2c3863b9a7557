"""What the library holds on a device, in bytes."""

from dataclasses import dataclass

from draftgraph import _native


@dataclass(frozen=True)
class MemoryBytes:
    weights: int
    kv: int
    graphs: int  # as costed from their launches; CUDA does not tell
    scratch: int  # all the rest: the scratch pool, outputs and exchanges
    total: int


@dataclass(frozen=True)
class MemoryUse:
    current: MemoryBytes
    peak: MemoryBytes  # each at its own highest, so `total` may be less than the sum


def read_use(native: _native.MemoryUse) -> MemoryUse:
    return MemoryUse(MemoryBytes(*native.current), MemoryBytes(*native.peak))
