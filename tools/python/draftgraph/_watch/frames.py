"""Picks the program's own lines out of a stack that a watched program left."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FRAMES_SHOWN = 3
OWN_LIBRARIES = (
    "libdraftgraph_sim.so",
    "libdraftgraph_check.so",
    "libcudart.so",
    "libnccl.so",
    "libcuda.so",
    "libcupti.so",
)
SYSTEM_LIBRARIES = ("libc.so", "libstdc++.so", "ld-linux")
# Deep, and without symbols.
MATH_LIBRARIES = ("libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse")
# What nvcc and the standard library put between a call as it was written and the runtime.
WRAPPER = re.compile(
    r"__device_stub_|__cudaLaunchKernel|^(cudaError )?cuda[A-Z]\w*([<(]|$)"
    r"|^libcudart_static_|^__cudart"
)
WRAPPER_FILE = re.compile(r"(/cuda_runtime\.h|/crt/\w+\.h|\.stub\.c):|/include/c\+\+/")
PYTHON_LINE = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
PYTHON_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3\.\d+/|^<frozen ")


@dataclass(frozen=True)
class Frame:
    function: str
    location: str  # file:line, or program+offset without debug information

    def is_wrapper(self) -> bool:
        return bool(WRAPPER.search(self.function) or WRAPPER_FILE.search(self.location))


@cache
def _frames_at(program: str, offset: int) -> list[Frame]:
    """More than one where calls were inlined."""
    bare = f"{Path(program).name}+{offset:#x}"
    lines: list[str] = []
    if shutil.which("addr2line"):
        command = [
            "addr2line",
            "--functions",
            "--demangle",
            "--inlines",
            "-e",
            program,
            hex(offset),
        ]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        lines = result.stdout.splitlines()
    return [
        Frame(function, place.split(" (discriminator")[0] if re.search(r":[1-9]", place) else bare)
        for function, place in zip(lines[::2], lines[1::2], strict=False)
    ] or [Frame("??", bare)]


def _is_kernel_entry(frames: list[Frame], stub: Frame) -> bool:
    """Whether the first of one address's frames is the host function that stands for a kernel."""
    inlined = len(frames) > 1  # then addr2line gives it its caller's name
    names = re.findall(r"(\w+)[<(]", frames[0].function)
    return inlined or any(f"{len(name)}{name}" in stub.function for name in names)


def _programs_own(addresses: list[tuple[str, int]], count: int) -> list[Frame]:
    own: list[Frame] = []
    stub = None
    for program, offset in addresses:
        if Path(program).name.startswith(OWN_LIBRARIES + SYSTEM_LIBRARIES + MATH_LIBRARIES):
            continue
        frames = [frame for frame in _frames_at(program, offset) if frame.function != "_start"]
        while frames and not own and frames[0].is_wrapper():
            wrapper = frames.pop(0)
            stub = stub or (wrapper if "__device_stub_" in wrapper.function else None)
        if frames and stub:
            frames = frames[1:] if _is_kernel_entry(frames, stub) else frames
            stub = None
        own += frames
        if len(own) >= count:
            break
    return own[:count]


def _python_frames(stack: str) -> list[Frame]:
    # The interpreter prints all but ASCII as escapes, and leaves a backslash as it is.
    lines = PYTHON_LINE.findall(ESCAPE.sub(lambda code: chr(int(code[0][2:], 16)), stack))
    frames = [Frame(function, f"{file}:{line}") for file, line, function in lines]
    own = [frame for frame in frames if not PYTHON_LIBRARY.search(frame.location)]
    return (own or frames)[:FRAMES_SHOWN]


def frames_to_show(addresses: list[tuple[str, int]], python_stack: str) -> list[Frame]:
    """Innermost first. Between Python and the one who called CUDA there is only dispatch."""
    python = _python_frames(python_stack)
    return _programs_own(addresses, 1 if python else FRAMES_SHOWN) + python
