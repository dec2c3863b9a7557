"""A refusal that a captured function has caught still leaves the graph without that work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec

from draftgraph._error import Error

P = ParamSpec("P")


class _Thread(threading.local):
    refusals: list[Error] | None = None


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
