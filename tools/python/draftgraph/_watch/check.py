"""Runs a program on a real GPU, with our library injected into each of its processes."""

import ctypes
import os
from pathlib import Path

from draftgraph import Error, _native
from draftgraph._watch import watched

LIBRARY = Path(_native.__file__).absolute().with_name("libdraftgraph_check.so")
INJECTION = "CUDA_INJECTION64_PATH"
FAILED = "failed: "


def _require_library() -> None:
    """The driver says nothing when it cannot load one."""
    if not LIBRARY.exists():
        raise Error(
            "check needs a draftgraph that was built with the CUDA 13 Toolkit and its CUPTI"
        )
    try:
        ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise Error(
            f"check needs an NVIDIA driver for CUDA 13, and CUPTI: {error}; "
            "without a GPU, try draftgraph sim"
        ) from error


def run(command: list[str], report: Path | None) -> int:
    """Returns the exit status."""
    if other := os.environ.get(INJECTION):
        raise Error(f"CUDA can be watched by one tool at a time, and {INJECTION} names {other}")
    _require_library()
    with watched.scratch_folder() as scratch:
        records = scratch / "reports"
        settings = {INJECTION: str(LIBRARY), "DRAFTGRAPH_CHECK_REPORTS": str(records)}
        outcome = watched.run(command, os.environ | settings, records, report)
    gaps = [
        f"a process was not fully checked, as happens under a profiler: {note.removeprefix(FAILED)}"
        for note in sorted(outcome.notes)
        if note.startswith(FAILED)
    ]
    if not outcome.notes:
        gaps.append("no process of the program started CUDA on a GPU, so nothing was checked")
    for gap in gaps:
        watched.say(gap)
    return outcome.conclude() or (watched.NOT_CHECKED_STATUS if gaps else 0)
