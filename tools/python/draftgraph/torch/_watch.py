"""Sees each PyTorch op, and each call of a drafter or a verifier, that a function makes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from draftgraph._rank import PartCall, this_thread

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def allocation_of(tensor: torch.Tensor) -> int:
    """Zero for one that has no memory of its own, such as an empty or a sparse tensor."""
    has_memory = torch._C._has_storage(tensor) and type(tensor) in (
        torch.Tensor,
        torch.nn.Parameter,
    )
    return int(tensor.untyped_storage().data_ptr()) if has_memory else 0


@dataclass
class Op:
    function: Any  # a torch.ops overload
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.function)

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def is_literal(self) -> bool:
        """Whether it brings in Python's data, as torch.tensor() does."""
        return self.function is torch.ops.aten.lift_fresh.default

    @property
    def launches(self) -> bool:
        only_describes = self.function.is_view or torch.Tag.inplace_view in self.function.tags
        return not only_describes and self.function.namespace not in ("prim", "profiler")

    def written(self) -> list[torch.Tensor]:
        if not self.launches:
            return []
        if self.function.namespace == "c10d":  # whose schemas do not say
            return tensors_in(self.args[0])
        declared = self.function._schema.arguments
        given = dict(zip((each.name for each in declared), self.args, strict=False)) | self.kwargs
        writable = (each.name for each in declared if each.alias_info and each.alias_info.is_write)
        # Batch norm's schemas do not say so either.
        statistics = ("running_mean", "running_var") if given.get("training") else ()
        return tensors_in([given.get(name) for name in (*writable, *statistics)])


class Watcher:
    def before(self, op: Op, outside: "Outside") -> None: ...
    def after(self, op: Op, result: Any) -> None: ...
    def on_call(self, call: PartCall, outside: "Outside") -> None:
        """The call runs only if a watcher runs it."""


class Outside:
    """The tensors that a run uses but did not make: weights, caches and its inputs."""

    def __init__(self) -> None:
        self._made: set[int] = set()
        # Holding the storage too keeps the memory when the tensor is given other.
        self._used: dict[int, tuple[torch.Tensor, torch.UntypedStorage, str]] = {}
        self._allocations: set[int] = set()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return allocation_of(tensor) in self._allocations

    def __iter__(self) -> Iterator[tuple[torch.Tensor, str]]:
        """Each, with the name of its first user."""
        return ((tensor, user) for tensor, _, user in self._used.values())

    def note_use(self, user: str, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            if (allocation := allocation_of(tensor)) and allocation not in self._made:
                self._allocations.add(allocation)
                self._used.setdefault(id(tensor), (tensor, tensor.untyped_storage(), user))

    def note_made(self, tensors: list[torch.Tensor]) -> None:
        self._made |= set(map(allocation_of, tensors)) - self._allocations


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, watchers: Sequence[Watcher]) -> None:
        super().__init__()
        self._watchers = watchers
        self.outside = Outside()

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = Op(function, args, kwargs or {})
        if _is_composite(function):  # in inference mode such ops arrive whole, and hide their parts
            with self:
                return function._op_dk(_COMPOSITE, *op.args, **op.kwargs)
        if not op.is_literal:
            self.outside.note_use(op.name, op.inputs)
        for watcher in self._watchers:
            watcher.before(op, self.outside)
        result = function(*op.args, **op.kwargs)
        self.outside.note_made(tensors_in(result))
        for watcher in self._watchers:
            watcher.after(op, result)
        return result

    def on_call(self, call: PartCall) -> None:
        self.outside.note_use(call.name, tensors_in(call.args))
        for watcher in self._watchers:
            watcher.on_call(call, self.outside)


def _is_composite(function: Any) -> bool:
    def has_kernel(key: Any) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), key))

    own = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
    return function.namespace != "prim" and has_kernel(_COMPOSITE) and not any(map(has_kernel, own))


def watch(body: Callable[[], Any], *watchers: Watcher) -> tuple[Any, Outside]:
    mode = _Mode(watchers)
    this_thread.intercept = mode.on_call
    torch.clear_autocast_cache()  # or a graph would keep a cast of a weight, and not the weight
    try:
        with torch.no_grad(), mode:
            return body(), mode.outside
    finally:
        this_thread.intercept = None
        torch.clear_autocast_cache()
