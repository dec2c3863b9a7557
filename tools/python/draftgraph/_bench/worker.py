"""An object in a process of its own, so that a fault on the GPU costs one measurement, not the run.

A CUDA context cannot be used after a fault, so a call that fails ends the process, and the next
call starts another.
"""

import os
import pkgutil
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from draftgraph import Error

_CALL_SECONDS = 300
_EXIT_SECONDS = 10


class WorkerError(Exception):
    pass


class Worker:
    def __init__(self, factory: str, *arguments: object) -> None:
        """`factory` is "module:Class"."""
        self._construction = (factory, arguments)
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            connection = self._connect()
            connection.send((method, arguments))
            if connection.poll(_CALL_SECONDS):
                succeeded, reply = connection.recv()
            else:
                succeeded, reply = False, f"no result within {_CALL_SECONDS} s"
        except (EOFError, ConnectionError):
            raise WorkerError(f"its process ended with status {self.stop()}") from None
        if not succeeded:
            self.stop()
            raise WorkerError(reply)
        return reply

    def stop(self) -> int | None:
        """Returns the exit status, once the process has let go of the GPU."""
        if self._running is None:
            return None
        (process, connection), self._running = self._running, None
        connection.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        process.kill()
        return process.wait()

    def _connect(self) -> Connection:
        if self._running is None:
            ours, theirs = Pipe()
            code = f"import {__name__} as w; w.serve({theirs.fileno()})"
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", code],
                    pass_fds=[theirs.fileno()],
                    stdout=sys.__stderr__,  # ours may be carrying JSON
                )
            self._running = (process, ours)
            ours.send(self._construction)
        return self._running[1]


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)  # or a child of ours would hide our death
    connection = Connection(descriptor)
    factory, construction = connection.recv()
    served = None
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                served = served or pkgutil.resolve_name(factory)(*construction)
                reply = (True, getattr(served, method)(*arguments))
            except Error as error:
                reply = (False, str(error))
            except Exception as error:
                reply = (False, f"{type(error).__name__}: {error}")
            connection.send(reply)
