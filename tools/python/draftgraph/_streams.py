"""Names streams as other libraries do, and finds the one that a call is meant for."""

import sys
from typing import Any, NamedTuple, Protocol, TypeAlias

from draftgraph._error import Error

_LEGACY_DEFAULT = 1  # CUDA's other name for stream 0


class Stream(NamedTuple):
    """It owns nothing. On a GPU, `handle` is a cudaStream_t."""

    device: int
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class SupportsCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


StreamLike: TypeAlias = SupportsCudaStream | int


def on_gpu(given: Any, device: int) -> Stream:
    """A stream that does not tell its device is taken to be on this one."""
    if hasattr(given, "cuda_stream"):
        return Stream(given.device_index, given.cuda_stream)
    handle = given.__cuda_stream__()[1] if hasattr(given, "__cuda_stream__") else given
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise Error(f"stream must be a CUDA stream or its handle, not {given!r}")
    return Stream(device, 0 if handle == _LEGACY_DEFAULT else handle)


def pytorch_current(device: int) -> Stream | None:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    # torch.cuda.current_stream() alone would take a third of what Python may add to a call.
    return Stream(device, torch._C._cuda_getCurrentRawStream(device))
