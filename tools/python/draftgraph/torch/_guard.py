"""The capture rules, for PyTorch's ops."""

from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from draftgraph import Error, ErrorCode, Rank
from draftgraph._rank import PartCall
from draftgraph._refusals import note_refusal
from draftgraph.torch._ranks import device_of
from draftgraph.torch._watch import Op, Outside, Watcher, tensors_in

_SLOT_CALLS = ("add", "truncate", "release", "attach_pages")
_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_")
_COPIES = ("aten::copy_", "aten::_to_copy")
_HOST_READS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.cpu)
_LITERAL = "torch.tensor(), or indexing by a list, copies from the host"


def refusal(rank: Rank, rule: str, reason: str) -> Error:
    error = Error(f"rank {rank.index}: {reason} [{rule}]", ErrorCode.MISUSE)
    note_refusal(error)
    return error


def check_call(rank: Rank, call: PartCall) -> None:
    if call.part.rank is not rank:
        reason = f"rank ownership: {call.name} is for another rank, {call.part.rank.index}"
        raise refusal(rank, "rank-ownership", reason)
    if call.name in _SLOT_CALLS:
        reason = f"{call.name} takes host values, which every replay would repeat; call it outside"
        raise refusal(rank, "frozen-value", reason)


class HostReadGuard(TorchFunctionMode):  # type: ignore[misc]
    """For a virtual device, where these reach no op that a Guard could refuse."""

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self._rank = rank

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _HOST_READS:
            reason = f"{function.__name__}() makes the host wait for a value on the device"
            raise refusal(self._rank, "unsafe-call", reason)
        return function(*args, **(kwargs or {}))


class Guard(Watcher):
    """Make it on the stream that is captured. It refuses an op before that runs."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._device = device_of(rank)
        self._streams = torch.get_device_module(self._device)
        self._stream = self._streams.current_stream(self._device)

    def name_cause(self, error: RuntimeError) -> None:
        """A literal goes to a GPU before any watcher sees it, so PyTorch refuses it first."""
        if "between CPU and CUDA tensors during CUDA graph capture" in str(error):
            raise refusal(self._rank, "unsafe-call", _LITERAL) from error

    def before(self, op: Op, outside: Outside) -> None:
        if op.is_literal and op.args[0].dim() > 0 and op.args[0].numel() > 0:
            self._refuse("unsafe-call", _LITERAL)
        if not op.launches:
            return
        expected = f"expected capture on {self._device}, but {op.name}"
        if others := self._devices_of(op, outside) - {self._device}:
            self._refuse("wrong-device", f"{expected} uses {min(map(str, others))}")
        if self._streams.current_stream(self._device) != self._stream:
            self._refuse("escaped-work", f"{expected} runs on another stream")
        if self._waits_for_device(op):
            self._refuse("unsafe-call", f"{op.name} makes the host wait for a value on the device")

    def on_call(self, call: PartCall, outside: Outside) -> None:
        if self._streams.current_stream(self._device) != self._stream:
            self._refuse("escaped-work", f"expected capture, but {call.name} is on another stream")

    def _refuse(self, rule: str, reason: str) -> NoReturn:
        raise refusal(self._rank, rule, reason)

    def _devices_of(self, op: Op, outside: Outside) -> set[torch.device]:
        is_async_copy = op.function._schema.name in _COPIES and _is_non_blocking(op)
        devices = {
            tensor.device
            for tensor in op.inputs
            if not _is_constant(tensor, outside) and not (is_async_copy and tensor.is_pinned())
        }
        target = op.kwargs.get("device")
        if target is not None and op.function is not torch.ops.aten.scalar_tensor.default:
            is_current = target.type == "cuda" and target.index is None
            devices.add(torch.device("cuda", torch.cuda.current_device()) if is_current else target)
        return {torch.device("cpu") if each.type == "cpu" else each for each in devices}

    def _waits_for_device(self, op: Op) -> bool:
        if op.function._schema.name in _INDEXING:
            return _has_mask(op)
        if op.kwargs.get("output_size") is not None:
            return False
        waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        on_device = any(tensor.device == self._device for tensor in op.inputs)
        return on_device and not waiting.isdisjoint(op.function.tags)


def _is_constant(tensor: torch.Tensor, outside: Outside) -> bool:
    """A Python number, as PyTorch wraps it."""
    return bool(tensor.is_cpu and tensor.dim() == 0 and tensor not in outside)


def _is_non_blocking(op: Op) -> bool:
    flag: Any = op.args[2] if len(op.args) > 2 else op.kwargs.get("non_blocking")
    return flag is True


def _has_mask(op: Op) -> bool:
    """PyTorch counts a mask on the host, unless all that it does is to fill in one number."""
    indices = tensors_in(op.args[1])
    fills = len(op.args) > 2 and len(indices) == 1 and op.args[2].is_cpu and op.args[2].dim() == 0
    return not fills and any(index.dtype in (torch.bool, torch.uint8) for index in indices)
