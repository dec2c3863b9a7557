"""A captured function's arguments: the tensors at fixed addresses, and the rest frozen."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_unflatten

from draftgraph import Error, Rank
from draftgraph.torch._guard import refusal
from draftgraph.torch._ranks import device_of


def _same(given: object, example: object) -> bool:
    if given is example:
        return True
    return type(given) is type(example) and (given == example) is True


class Inputs:
    """With `rows`, each tensor's first axis is the batch, which may have up to that many."""

    def __init__(
        self,
        rank: Rank,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        rows: int | None,
        padding: float | Sequence[float],
    ) -> None:
        self._rank = rank
        self._is_batched = rows is not None
        found, self._structure = tree_flatten_with_path(self._as_tree(args, kwargs))
        self._names = [("args", "kwargs")[path[0].idx] + keystr(path[1:]) for path, _ in found]
        self._leaves = [leaf for _, leaf in found]
        self._places = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        count = len(self._places)
        self._padding = list(padding) if isinstance(padding, Sequence) else [padding] * count
        if len(self._padding) != count:
            raise Error(f"padding has {len(self._padding)} values, for {count} tensor arguments")
        examples = self.check(args, kwargs)
        with torch.inference_mode(False):  # so that they can be written in either mode
            for place, example in zip(self._places, examples, strict=True):
                self._leaves[place] = (
                    torch.empty_like(example)
                    if rows is None
                    else example.new_empty(rows, *example.shape[1:])
                )
        self.load([example[:rows] if rows else example for example in examples], rows)

    @staticmethod
    def _as_tree(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
        return tuple(args), dict(sorted(kwargs.items()))

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """The tensors among these arguments, if the graph can stand for a call with them."""
        leaves, structure = tree_flatten(self._as_tree(args, kwargs))
        if structure != self._structure:
            raise Error("the arguments must be as many, and named and nested as, the examples")
        for name, given, example in zip(self._names, leaves, self._leaves, strict=True):
            if isinstance(example, torch.Tensor):
                self._check_tensor(name, given, example)
            elif not _same(given, example):
                reason = f"{name} is {given!r}, but {example!r} was captured; pass it in a tensor"
                raise refusal(self._rank, "frozen-value", reason)
        tensors = [leaves[place] for place in self._places]
        if self._is_batched and len({tensor.shape[:1] for tensor in tensors} - {(), (0,)}) != 1:
            shapes = [list(tensor.shape) for tensor in tensors]
            reason = f"with buckets, the tensors' first axes are the batch, but these are {shapes}"
            raise refusal(self._rank, "bucket-shape", reason)
        return tensors

    def _check_tensor(self, name: str, given: object, example: torch.Tensor) -> None:
        if not isinstance(given, torch.Tensor):
            raise Error(f"{name} has type {type(given).__name__}, but should be a tensor")
        if given.device != device_of(self._rank):
            reason = f"{name} is on {given.device}, but the rank is on {device_of(self._rank)}"
            raise refusal(self._rank, "wrong-device", reason)
        if given.dtype != example.dtype:
            raise Error(f"{name} has type {given.dtype}, but {example.dtype} was captured")
        fixed = int(self._is_batched)
        has_batch = not self._is_batched or (given.dim() > 0 and len(given) > 0)
        if not has_batch or given.shape[fixed:] != example.shape[fixed:]:
            captured = ", ".join(["batch"] * fixed + list(map(str, example.shape[fixed:])))
            reason = f"{name} has shape {list(given.shape)}, but the graph is for [{captured}]"
            raise refusal(self._rank, "bucket-shape", reason)

    def tensors(self, rows: int | None) -> list[torch.Tensor]:
        fixed = (self._leaves[place] for place in self._places)
        return [tensor if rows is None else tensor[:rows] for tensor in fixed]

    def arguments(self, rows: int | None) -> Any:
        """The args and kwargs for a bucket."""
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, self.tensors(rows), strict=True):
            leaves[place] = tensor
        return tree_unflatten(leaves, self._structure)

    def load(self, tensors: Sequence[torch.Tensor], rows: int | None) -> None:
        with torch.no_grad():
            for fixed, given, value in zip(self.tensors(rows), tensors, self._padding, strict=True):
                if rows is None or len(given) == rows:
                    fixed.copy_(given)
                else:
                    fixed[: len(given)].copy_(given)
                    fixed[len(given) :].fill_(value)
