"""Tensors as they cross the interface, by DLPack."""

from typing import Any, Protocol

from draftgraph import _native, _streams
from draftgraph._rank import Rank

_CUDA = 2  # as a DLPack device type
_UNORDERED = -1  # as a DLPack stream


class Tensor(Protocol):
    """PyTorch's, NumPy's, CuPy's or any other's."""

    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


class Array:
    """An output, at a fixed address. from_dlpack() gives a view of it, which keeps it alive and
    shows every later call's results. The view's stream first waits for the rank's last call."""

    def __init__(self, rank: Rank, matrix: _native.Matrix, *shape: int) -> None:
        self.shape = shape
        self._rank = rank
        self._exported = matrix.export(rank._native, shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        device_type, index = self._exported.__dlpack_device__()
        return device_type, index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != _UNORDERED and self.__dlpack_device__()[0] == _CUDA:
            reader = _streams.on_gpu(stream or 0, self._rank.device)
            _native.lend_results(self._rank._native, reader)
        return self._exported.__dlpack__(**options)
