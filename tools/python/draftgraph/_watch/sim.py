"""Runs a program on the drop-in CUDA and NCCL libraries."""

import ctypes
import json
import os
import re
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from draftgraph import Error, _native
from draftgraph._watch import watched

LIBRARIES = Path(_native.__file__).with_name("_sim_libraries")
DROP_INS = ("libcudart.so.13", "libnccl.so.2")
MAX_DEVICES = 64

KERNELS_SKIPPED = (
    "kernel bodies do not run under sim unless they have a CPU twin, "
    "so whatever they would have written is undefined"
)
ENDED = "the program was ended; if a thread or a host function was only slow, raise --patience"
NEVER_CALLED = (
    "the program made no call to the drop-in libraries, so nothing was checked; "
    "build it with nvcc -cudart shared, for CUDA 13"
)


@dataclass(frozen=True)
class Settings:
    """What the drop-in libraries read from the environment."""

    devices: int
    seed: int
    integrated: bool
    patience_ms: int
    fail: list[tuple[str, int]]
    stall: list[tuple[int, int]]
    kill: list[tuple[int, int]]


def _drop_ins() -> list[Path]:
    found = [LIBRARIES / name for name in DROP_INS if (LIBRARIES / name).exists()]
    if not found:
        raise Error("sim needs a draftgraph that was built with the CUDA 13 Toolkit")
    return found


def parse_failure(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(any|(?:cuda|nccl)\w+)(?::([1-9][0-9]{0,17}))?", text, re.ASCII)
    if not match:
        raise Error(f"--fail takes CALL or CALL:N, such as cudaMalloc:3 or any:10, not '{text}'")
    call, nth = match[1], int(match[2] or 1)
    if call == "any":
        return "", nth
    if not any(hasattr(ctypes.CDLL(str(library)), call) for library in _drop_ins()):
        raise Error(f"--fail: there is no call '{call}'")
    return call, nth


def parse_trouble(flag: str, text: str, devices: int) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,18}))?", text)
    if not match or int(match[1]) >= devices:
        raise Error(f"{flag} takes DEVICE or DEVICE:N, with a device below {devices}, not '{text}'")
    return int(match[1]), int(match[2] or 0)


def _environment(settings: Settings, scratch: Path, wants_graphs: bool) -> dict[str, str]:
    # The loader's lists cannot hold a path with a space or a colon, which ours might have.
    libraries = scratch / "libraries"
    libraries.symlink_to(LIBRARIES.absolute())
    paths = {
        "reports": str(scratch / "reports"),
        "graphs": str(scratch / "graphs") if wants_graphs else "",
    }

    def before(name: str, *values: object) -> dict[str, str]:
        return {name: ":".join(str(value) for value in (*values, os.environ.get(name)) if value)}

    return (
        os.environ
        | {"DRAFTGRAPH_SIM": json.dumps(asdict(settings) | paths)}
        # Preloading wins even over a search path that is built into the program.
        | before("LD_PRELOAD", *(libraries / library.name for library in _drop_ins()))
        | before("LD_LIBRARY_PATH", libraries)
        | before("ASAN_OPTIONS", "verify_asan_link_order=0")
    )


def _keep_graphs(exported: Path, folder: Path) -> None:
    files = sorted(exported.iterdir(), key=lambda file: [int(n) for n in file.name.split("-")])
    for number, file in enumerate(files, 1):
        shutil.copyfile(file, folder / f"graph-{number}.dot")


def _explain(outcome: watched.Outcome) -> None:
    if "started" not in outcome.notes:
        watched.say(NEVER_CALLED)
    if "skipped kernels" in outcome.notes and (outcome.status != 0 or sys.stderr.isatty()):
        watched.say(KERNELS_SKIPPED)
    if "deadlock" in outcome.rules:
        watched.say(ENDED)


def run(command: list[str], settings: Settings, report: Path | None, dot: Path | None) -> int:
    """Returns the exit status."""
    with watched.scratch_folder() as scratch:
        environment = _environment(settings, scratch, dot is not None)
        if dot:
            dot.mkdir(parents=True, exist_ok=True)
            (scratch / "graphs").mkdir()
        outcome = watched.run(command, environment, scratch / "reports", report)
        if dot:
            _keep_graphs(scratch / "graphs", dot)
    _explain(outcome)
    return outcome.conclude() or (0 if "started" in outcome.notes else watched.NOT_CHECKED_STATUS)
