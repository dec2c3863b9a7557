"""Refuses by name the plain values that C++ could not even be given."""

import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import SupportsIndex, TypeVar

from draftgraph._error import Error

T = TypeVar("T")
Folder = str | os.PathLike[str]


def int32(name: str, value: SupportsIndex) -> int:
    with suppress(TypeError):
        if -(2**31) <= (number := operator.index(value)) < 2**31:
            return number
    raise Error(f"{name} must be a 32-bit integer, not {value!r}")


def integer(name: str, value: SupportsIndex) -> int:
    with suppress(TypeError):
        return operator.index(value)
    raise Error(f"{name} must be an integer, not {value!r}")


def real(name: str, value: float) -> float:
    with suppress(OverflowError):
        if isinstance(value, Real):
            return float(value)
    raise Error(f"{name} must be a number, not {value!r}")


def optional_real(name: str, value: float | None) -> float | None:
    return None if value is None else real(name, value)


def optional_seed(value: int | None) -> int | None:
    return None if value is None else integer("seed", value) % 2**64


def token_ids(name: str, tokens: Iterable[int], most: int) -> list[int]:
    """It stops reading past `most`, so that a huge or endless one is refused quickly."""
    with suppress(TypeError):
        if not isinstance(tokens, str | bytes):
            ids = [int32("a token", token) for token in islice(tokens, most + 1)]
            if len(ids) > most:
                raise Error(f"{name} is too long: it has over {most} tokens")
            return ids
    raise Error(f"{name} must be a sequence of token ids, not {reprlib.repr(tokens)}")


def folder(name: str, value: Folder) -> str:
    """As typed, but for a leading ~. A Path would drop the "./" that tells ./ngram from ngram."""
    with suppress(TypeError):
        return os.path.expanduser(value)  # noqa: PTH111
    raise Error(f"{name} must be a folder's path, not a {type(value).__name__}")


def graph_key(name: str, shape: Iterable[int]) -> tuple[str, list[int]]:
    with suppress(TypeError):
        return of_kind("name", name, str), [int32("a size in shape", size) for size in shape]
    raise Error(f"shape must be a sequence of sizes, not {shape!r}")


def one_of(name: str, value: str, choices: Mapping[str, T]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices[value]


def of_kind(name: str, value: T, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise Error(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
    return value


def shard(tokens: range | None) -> tuple[int, int]:
    if tokens is None:
        return 0, 0
    if not isinstance(tokens, range) or tokens.step != 1 or not tokens:
        raise Error(f"vocabulary_shard must be a range of token ids, not {tokens!r}")
    return int32("vocabulary_shard", tokens.start), int32("vocabulary_shard", len(tokens))
