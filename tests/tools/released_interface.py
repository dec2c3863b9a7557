"""Lists the Python interface and the flags. As a script, prints a release's interface.txt."""

import dataclasses
import dis
import enum
import importlib
import inspect
from itertools import pairwise

import typer

import draftgraph
from draftgraph._cli import app

MODULES = "draftgraph", "draftgraph.torch", "draftgraph.testing"
SETTINGS = {"Deadlines", "MemorySettings"}
MADE_BY_CALLS = {"Array", "Block", "BlockList", "Graph", "Graphed", "Rank", "Tensor"}
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
PROTOCOLS |= {"__cuda_stream__", "__dlpack__", "__dlpack_device__"}


def signature(name, function):
    """A positional parameter keeps its place, and any keeps its default."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name != "self":
            yield f"{name} {where}:{parameter.name}{default}"


def set_on_self(code):
    for load, store in pairwise(dis.get_instructions(code)):
        if (load.argval, store.opname) == ("self", "STORE_ATTR"):
            yield store.argval
    for inner in filter(inspect.iscode, code.co_consts):
        yield from set_on_self(inner)


def attributes(kind):
    """Those that it, or a base of ours, defines or sets on `self`."""
    for base in (each for each in kind.__mro__ if each.__module__.startswith("draftgraph")):
        yield from vars(base)
        for method in filter(inspect.isfunction, vars(base).values()):
            yield from set_on_self(inspect.unwrap(method).__code__)


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name}={member.value!r}" for member in kind)
        return
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for field in fields:
        yield f"{name}.{field.name}"
        if dataclasses.is_dataclass(field.type) and field.type.__name__ not in draftgraph.__all__:
            yield from members(f"{name}.{field.name}", field.type)
    if kind.__name__ in SETTINGS or not (fields or kind.__name__ in MADE_BY_CALLS):
        yield from signature(name, kind)
    yield from (f"{name}.{member}" for member in PROTOCOLS.intersection(attributes(kind)))
    for member in (each for each in attributes(kind) if not each.startswith("_")):
        value = getattr(kind, member, None)
        yield from signature(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def flags(name, command):
    for each in command.params:
        default = getattr(each.default, "value", each.default)
        shown = "" if default is None or default is False else f"={default}"
        yield from (f"{name} {flag}{shown}" for flag in each.opts if flag.startswith("-"))
        yield from (f"{name} {flag}" for flag in each.secondary_opts)


def lines():
    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isfunction(value):
                yield from signature(name, value)
    program = typer.main.get_command(app)
    yield from flags("draftgraph", program)
    for name, command in program.commands.items():
        yield from flags(f"draftgraph {name}", command)


if __name__ == "__main__":
    print(*sorted(set(lines())), sep="\n")
