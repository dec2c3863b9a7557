"""A refusal that a captured function has caught still leaves the graph without that work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from draftgraph import _native
from draftgraph._error import Error, ErrorCode

P = ParamSpec("P")
T = TypeVar("T")


class _Thread(threading.local):
    refusals: list[Error] | None = None
    is_taping = False


_this_thread = _Thread()


@contextmanager
def raising_caught_refusals() -> Iterator[None]:
    refusals: list[Error] = []
    outer, _this_thread.refusals = _this_thread.refusals, refusals
    try:
        yield
    finally:
        _this_thread.refusals = outer
    if refusals:
        raise refusals[0]


def note_refusal(error: Error) -> None:
    if _this_thread.refusals is not None:
        _this_thread.refusals.append(error)


def noting_refusals(call: Callable[P, None]) -> Callable[P, None]:
    @wraps(call)
    def noting(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            call(*args, **kwargs)
        except Error as error:
            note_refusal(error)
            raise

    return noting


@contextmanager
def taping() -> Iterator[None]:
    """A virtual device records a function with no capture intent, so C++ cannot refuse for it."""
    _this_thread.is_taping = True
    try:
        yield
    finally:
        _this_thread.is_taping = False


def not_captured(call: Callable[P, T]) -> Callable[P, T]:
    """For a call that waits, allocates or changes the host's state, which no replay would do."""

    @wraps(call)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        if _this_thread.is_taping or _native.has_capture_intent():
            reason = f"{call.__qualname__} cannot be captured; call it outside [unsafe-call]"
            note_refusal(error := Error(reason, ErrorCode.MISUSE))
            raise error
        return call(*args, **kwargs)

    return guarded
