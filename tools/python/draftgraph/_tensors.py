"""Tensors as they cross the interface, by DLPack."""

from collections.abc import Mapping
from typing import Any, Protocol

from draftgraph import _native, _streams
from draftgraph._error import Error
from draftgraph._rank import Rank

_CUDA = 2  # as a DLPack device type
_UNORDERED = -1  # as a DLPack stream


class Tensor(Protocol):
    """PyTorch's, NumPy's, CuPy's or any other's."""

    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


class Array:
    """Memory of the library's, at a fixed address. from_dlpack() gives a view of it, which keeps it
    alive and shows every later call's results. Its stream first waits for the rank's last call."""

    def __init__(self, rank: Rank, memory: _native.Matrix | _native.Tensor, *shape: int) -> None:
        self.shape = shape
        self._rank = rank
        self._memory = memory
        self._exported = memory.export(rank._native, shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        device_type, index = self._exported.__dlpack_device__()
        return device_type, index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        self._memory.check_readable(self._rank._native)
        if stream != _UNORDERED and self.__dlpack_device__()[0] == _CUDA:
            reader = _streams.on_gpu(stream or 0, self._rank.device)
            _native.lend_results(self._rank._native, reader)
        return self._exported.__dlpack__(**options)


def lend(rank: Rank, tensor: _native.Tensor) -> Array:
    return Array(rank, tensor, *tensor.shape)


def lend_all(rank: Rank, tensors: Mapping[str, _native.Tensor]) -> dict[str, Array]:
    return {name: lend(rank, tensor) for name, tensor in tensors.items()}


def by_name(name: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(tensors, Mapping) or not all(isinstance(key, str) for key in tensors):
        raise Error(f"{name} must be a mapping from names to tensors")
    for key, tensor in tensors.items():
        if not key.isprintable():
            raise Error(f"the tensor name {key!r} is not printable")
        # PyTorch may keep these as flags, which DLPack drops.
        for view in ("conj", "neg"):
            if getattr(tensor, f"is_{view}", bool)():
                raise Error(f"tensor '{key}' is a lazy view; call resolve_{view}() on it")
    return dict(tensors)
