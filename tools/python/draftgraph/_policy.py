"""What to offload on a device."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from draftgraph import _native
from draftgraph._arguments import of_kind, one_of
from draftgraph._error import Error
from draftgraph._rank import Rank


@dataclass(frozen=True)
class MemorySettings:
    offload: Iterable[str] = frozenset()  # of target, layers, drafter, embeddings and kv
    fuse_layers: bool = True  # kernels read ahead across layers, so all must be resident
    pin_host_memory: bool = True  # for what sleeps or is parked
    unified_memory: bool | None = None  # in place of asking the device

    def __post_init__(self) -> None:
        if isinstance(self.offload, str) or not isinstance(self.offload, Iterable):
            raise Error(f"offload must be a set of names, not {self.offload!r}")
        known = {name: name for name in _native.offload_names()}
        names = frozenset(one_of("offload", name, known) for name in self.offload)
        object.__setattr__(self, "offload", names)

    def _to_native(self) -> _native.MemorySettings:
        unified = None if self.unified_memory is None else bool(self.unified_memory)
        flags = bool(self.fuse_layers), bool(self.pin_host_memory)
        return _native.MemorySettings(list(self.offload), *flags, unified)


class OffloadPolicy:
    """Turns the settings that were asked for into those that suit a device. Each worker has one."""

    def __init__(self, asked: MemorySettings, *, offline: bool = False) -> None:
        """It probes no device, and settles conflicts now only for `offline` work."""
        self._asked = of_kind("asked", asked, MemorySettings)
        kind = _native.OffloadPolicy
        self._native = (kind.for_offline_work if offline else kind.for_serving)(asked._to_native())

    def classify(self, rank: Rank) -> bool:
        """On unified memory, where offload frees nothing, clears all of it and returns True."""
        return self._native.classify(of_kind("rank", rank, Rank)._native)

    def finalize(self, rank: Rank) -> str:
        """Classifies, and then settles conflicts. Returns what it decided and why, in words."""
        return self._native.finalize(of_kind("rank", rank, Rank)._native)

    @property
    def settings(self) -> MemorySettings:
        now = self._native.settings
        return replace(self._asked, offload=now.offload, fuse_layers=now.fuse_layers)
