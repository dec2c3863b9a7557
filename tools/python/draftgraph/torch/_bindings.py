"""Notices when a function would now find another tensor than the one that its graph uses.

A replay runs no Python, so it cannot see a weight that was replaced, as by load_state_dict() with
assign=True. So the ways from the function to its tensors are noted once, and checked at each call.
"""

import functools
import gc
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from draftgraph.torch._watch import allocation_of

_MOST_OBJECTS = 200_000
_LEAVES = (str, bytes, int, float, type(None))
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy"}
_LONGEST_CONTAINER = 10_000  # a longer one holds data, such as a vocabulary
_PLAIN_LOOKUPS = (dict.__getitem__, list.__getitem__, tuple.__getitem__, deque.__getitem__)
_GONE = object()


class _Link(NamedTuple):
    """One step from an object to what it holds."""

    label: str
    find_holder: Callable[[Any], Any]  # gives the dict or sequence
    key: Any


def _itself(holder: Any) -> Any:
    return holder


class _Cell:
    """A closure's cell, as a sequence of one."""

    def __init__(self, cell: types.CellType) -> None:
        self._cell = cell

    def __getitem__(self, _: int) -> Any:
        return self._cell.cell_contents


class _Attributes:
    """An object's attributes, wherever it keeps them."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)


def _global_names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_global_names, inner))


def _links_of(owner: Any, mentioned: set[str]) -> Iterator[_Link]:
    """`mentioned` gathers the names that the functions on the way use."""
    kind = type(owner)
    if issubclass(kind, type | types.ModuleType):
        # All of their names would lead through the whole program.
        home = vars(owner).get("__module__" if issubclass(kind, type) else "__name__")
        if str(home).partition(".")[0] not in _LIBRARIES:
            names = sorted(mentioned & vars(owner).keys())
            yield from (_Link(f".{name}", vars, name) for name in names)
    elif kind is types.FunctionType:
        mentioned |= _global_names(owner.__code__)
        for index, name in enumerate(owner.__code__.co_freevars):
            yield _Link(f".{name}", lambda it, at=index: _Cell(it.__closure__[at]), 0)  # type: ignore[misc]
        for name in sorted(_global_names(owner.__code__) & owner.__globals__.keys()):
            yield _Link(f".{name}", operator.attrgetter("__globals__"), name)
        yield _Link("", _Attributes, "__defaults__")
    elif kind is types.MethodType:
        yield from (_Link("", _Attributes, name) for name in ("__self__", "__func__"))
    elif kind is functools.partial:
        yield from (_Link("", _Attributes, name) for name in ("func", "args", "keywords"))
    elif getattr(kind, "__getitem__", None) in _PLAIN_LOOKUPS:  # any other may have effects
        if len(owner) <= _LONGEST_CONTAINER:
            keys = list(owner) if issubclass(kind, dict) else range(len(owner))
            yield from (_Link(f"[{key!r}]", _itself, key) for key in keys)
    else:
        tables = ("_parameters", "_buffers", "_modules") * issubclass(kind, torch.nn.Module)
        with suppress(TypeError):  # it has no __dict__
            for table in (*tables, "__dict__"):
                held = vars(owner) if table == "__dict__" else vars(owner)[table]
                holder = operator.attrgetter(table)
                yield from (_Link(f".{n}", holder, n) for n in list(held) if n not in tables)
        for name in getattr(kind, "__slots__", ()):
            yield _Link(f".{name}", _Attributes, name)


def _follow(owner: Any, link: _Link) -> Any:
    try:
        return link.find_holder(owner)[link.key]
    except (LookupError, AttributeError, TypeError, ValueError):
        return _GONE


def _place_of(tensor: torch.Tensor) -> object:
    return allocation_of(tensor) and tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class _Path(NamedTuple):
    owners: tuple[Any, ...]  # of the links, as they were
    links: tuple[_Link, ...]
    tensor: torch.Tensor | None  # None: a weight that its module goes without

    def steps(self) -> Iterator[tuple[Any, _Link, Any]]:
        """Each owner, its link and what that gives now, as far as the way goes."""
        owner = self.owners[0]
        for link in self.links:
            if (held := _follow(owner, link)) is _GONE:
                return
            yield owner, link, held
            owner = held

    def is_stale(self) -> bool:
        found = [self.owners[0], *(held for _, _, held in self.steps())]
        now = found[-1]
        if len(found) <= len(self.links):
            # One that was only dropped is not: the graph keeps it alive, and nothing has its place.
            return now is not self.owners[len(found) - 1] or isinstance(now, torch.nn.Module)
        if self.tensor is None:
            return now is not None
        return not isinstance(now, torch.Tensor) or _place_of(now) != _place_of(self.tensor)


def _find_paths(root: Any, is_used: Callable[[torch.Tensor], bool]) -> Iterator[_Path]:
    seen = {id(root): root}
    mentioned: set[str] = set()
    waiting: deque[tuple[tuple[Any, ...], tuple[_Link, ...]]] = deque([((root,), ())])
    while waiting and len(seen) < _MOST_OBJECTS:
        owners, way = waiting.popleft()
        owner = owners[-1]
        weights = (
            vars(owner).get("_parameters", ()) if issubclass(type(owner), torch.nn.Module) else ()
        )
        for link in _links_of(owner, mentioned):
            held = _follow(owner, link)
            if issubclass(type(held), torch.Tensor):
                if is_used(held):
                    yield _Path(owners, (*way, link), held)
            elif held is None and link.key in weights:
                yield _Path(owners, (*way, link), None)
            elif not issubclass(type(held), _LEAVES) and id(held) not in seen:
                seen[id(held)] = held
                waiting.append(((*owners, held), (*way, link)))


class Bindings:
    def __init__(self, function: Callable[..., Any], used: Iterable[torch.Tensor]) -> None:
        by_id = {id(tensor): tensor for tensor in used}
        allocations = set(map(allocation_of, by_id.values()))

        # A module's weight may be used through an alias, such as its .data.
        def is_used(tensor: torch.Tensor) -> bool:
            is_weight = isinstance(tensor, torch.nn.Parameter)
            return id(tensor) in by_id or (is_weight and allocation_of(tensor) in allocations)

        self._paths = list(_find_paths(function, is_used))
        # A module that is reached in some other way, such as through a class or an import.
        missed = by_id.keys() - {id(path.tensor) for path in self._paths}
        for module in gc.get_objects():
            if issubclass(type(module), torch.nn.Module) and "_buffers" in vars(module):
                own = (*module._parameters.values(), *module._buffers.values())
                if not missed.isdisjoint(map(id, own)):
                    self._paths += _find_paths(module, is_used)
        in_use = {id(path.owners[-1]) for path in self._paths if path.tensor is not None}
        self._paths = [path for path in self._paths if id(path.owners[-1]) in in_use]
        self._remember()

    def _remember(self) -> None:
        steps = {
            (id(owner), id(link)): (link.find_holder(owner), link.key, held)
            for path in self._paths
            for owner, link, held in path.steps()
        }
        self._holders, self._keys, self._held = (
            [step[i] for step in steps.values()] for i in range(3)
        )
        # Such a way may come back, with another tensor at its end.
        self._has_gaps = any(len([*path.steps()]) < len(path.links) for path in self._paths)

    def find_replaced(self) -> str | None:
        """The name of a tensor that has been replaced, if one has."""
        with suppress(LookupError, AttributeError, ValueError):
            now = map(operator.getitem, self._holders, self._keys)
            if not self._has_gaps and all(map(operator.is_, now, self._held)):
                return None
        for path in self._paths:
            if path.is_stale():
                return "".join(link.label for link in path.links).removeprefix(".")
        self._remember()
        return None
