"""Lists the Python interface and the flags. As a script, prints a release's interface.txt."""

import dataclasses
import enum
import importlib
import inspect

import typer

from draftgraph._cli import app

MODULES = "draftgraph", "draftgraph.torch", "draftgraph.testing"
MADE_BY_CALLS = {"Array", "Block", "BlockList", "Graph", "Graphed", "Rank", "Tensor"}


def signature(name, function):
    """A positional parameter keeps its place, and any keeps its default."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "*" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name != "self":
            yield f"{name} {where}:{parameter.name}{default}"


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name}={member.value!r}" for member in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    is_result = dataclasses.is_dataclass(kind) and kind.__name__ not in (
        "Deadlines",
        "MemorySettings",
    )
    if not is_result and kind.__name__ not in MADE_BY_CALLS:
        yield from signature(name, kind)
    for member in (each for each in vars(kind) if not each.startswith("_")):
        value = getattr(kind, member)
        yield from signature(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def lines():
    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isfunction(value):
                yield from signature(name, value)
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
        yield from (f"draftgraph {name} {flag}" for flag in flags if flag.startswith("-"))


if __name__ == "__main__":
    print(*sorted(set(lines())), sep="\n")
