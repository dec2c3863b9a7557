"""Writes a checkpoint's folder so that it appears whole or not at all."""

import errno
import os
import secrets
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from draftgraph import Error
from draftgraph._commands.model_files import side_files


def expect_free(path: Path) -> None:
    """Call it before the work that `path` is to hold."""
    nearest = next(filter(os.path.lexists, (path, *path.absolute().parents)))
    if nearest == path and not path.is_dir():
        raise Error(f"{path} exists already; give a new or empty folder")
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Error(f"cannot write {path}: {nearest} is not a folder that can be written to")
    if nearest == path and (held := min(path.iterdir(), default=None)):
        raise Error(f"{path} exists already and holds {held.name}; give a new or empty folder")


@contextmanager
def new_checkpoint(path: Path, source: Path) -> Iterator[Path]:
    """Yields a hidden folder, with the tokenizer and such from `source` in it.

    A stop signal waits for the native call in progress, so do long ones before this."""
    final = path.resolve()
    home = final if final.is_dir() else final.parent  # a mount point's parent is another disk
    staging = home / f".{final.name}.{secrets.token_hex(4)}.partial"
    with _unwinding_when_stopped():
        try:
            staging.mkdir(parents=True)
            for file in side_files(source):
                shutil.copyfile(file, staging / file.name)
            yield staging
            for written in (*staging.iterdir(), staging):
                _flush(written)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
    try:
        _publish(staging, final)
    except OSError as error:
        raise Error(f"cannot move the result from {staging} to {path}: {error}") from error


def _publish(staging: Path, final: Path) -> None:
    if not final.exists():
        staging.rename(final)
        _flush(final.parent)
        return
    # Filled and not replaced: it may be a mount point or a shell's current folder, or have its
    # own permissions. Nothing loads without config.json, so that comes last.
    files = sorted(staging.iterdir(), key=lambda file: file.name == "config.json")
    for file in files:
        if os.path.lexists(final / file.name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), file.name)
    for file in files:
        file.rename(final / file.name)
        _flush(final)
    staging.rmdir()


@contextmanager
def _unwinding_when_stopped() -> Iterator[None]:
    """By default these signals skip the clean-up, and would leave gigabytes in a hidden folder."""
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    fatal = [stop for stop in stops if signal.getsignal(stop) is signal.SIG_DFL]  # not nohup's
    for stop in fatal:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for stop in fatal:
            signal.signal(stop, signal.SIG_DFL)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
