"""What the library holds on a device, in bytes."""

from typing import NamedTuple

from draftgraph import _native


class MemoryBytes(NamedTuple):
    weights: int
    kv: int
    graphs: int  # as costed from their launches; CUDA does not tell
    scratch: int  # all the rest: the scratch pool, outputs and exchanges
    total: int


class MemoryUse(NamedTuple):
    current: MemoryBytes
    peak: MemoryBytes  # each at its own highest, so `total` may be less than the sum


def read_use(native: _native.MemoryUse) -> MemoryUse:
    return MemoryUse(MemoryBytes(*native.current), MemoryBytes(*native.peak))
