"""Runs clang-tidy on the sources of a build that have changed since they last passed.

Usage: tidy.py CLANG_TIDY BUILD_DIR [LAYER...]
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ("capture", "mock_cuda", "kernels", "runtime", "tools", "tests")
INCLUDED = (
    "kernels",
    "capture",
    "runtime",
    "tools",
    "kernels/include",
    "capture/include",
    "mock_cuda/include",
)


@dataclass(frozen=True)
class Source:
    """An entry of compile_commands.json."""

    directory: str
    command: str
    file: str

    @property
    def object_file(self) -> Path:
        words = shlex.split(self.command)
        return Path(self.directory, words[words.index("-o") + 1])

    @property
    def stamp(self) -> Path:
        return self.object_file.with_suffix(".tidy")

    def has_passed(self, rules_time: float) -> bool:
        """The build makes the object again whenever the source, a header or a flag changes."""
        if not self.stamp.exists() or not self.object_file.exists():
            return False
        return self.stamp.stat().st_mtime > max(self.object_file.stat().st_mtime, rules_time)

    def flags(self) -> list[str]:
        if self.file.endswith(".cu"):
            return self._cuda_flags()
        # clang cannot read GCC's precompiled header.
        _, *words = shlex.split(re.sub(r' -include (\S*|"[^"]*)cmake_pch\.hxx"?', "", self.command))
        return words[: words.index("-o")]

    def _cuda_flags(self) -> list[str]:
        """clang does not take nvcc's flags, so it gets just the same headers and macros."""
        words = shlex.split(self.command)
        nvcc = Path(next(word for word in words if Path(word).name == "nvcc"))
        toolkit = nvcc.resolve().parents[1]
        return [
            *("-xcuda", "-std=c++20", "--cuda-host-only", "--cuda-gpu-arch=sm_90"),
            *(f"--cuda-path={toolkit}", f"-isystem{toolkit}/include/cccl"),
            "-Wno-unknown-cuda-version",
            *(f"-I{ROOT}/{folder}" for folder in INCLUDED),
            *(word for word in words if word.startswith("-D")),
        ]


def sources_in(build: str, folders: list[Path]) -> list[Source]:
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    by_file = {e["file"]: Source(e["directory"], e["command"], e["file"]) for e in entries}
    return [
        source
        for source in by_file.values()
        if any(map(Path(source.file).resolve().is_relative_to, folders))
    ]


def main(clang_tidy: str, build: str, *layers: str) -> int:
    folders = [parent / layer for layer in layers or LAYERS for parent in (ROOT, ROOT / "tests")]
    sources = sources_in(build, folders)
    rules = [Path(__file__), ROOT / ".clang-tidy"]
    rules += (file for layer in LAYERS for file in (ROOT / layer).rglob(".clang-tidy"))
    rules_time = max(file.stat().st_mtime for file in rules)
    # A layer's target leaves out some programs in its folder, which a whole run then checks.
    built = [source for source in sources if not layers or source.object_file.exists()]
    changed = [source for source in built if not source.has_passed(rules_time)]

    def passes(source: Source) -> bool:
        command = [clang_tidy, "--quiet", source.file, "--", *source.flags()]
        result = subprocess.run(command, capture_output=True, text=True, cwd=source.directory)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        elif source.object_file.exists():
            source.stamp.touch()
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(passes, changed))
    unchanged = len(built) - len(changed)
    print(f"clang-tidy: {clean} of {len(changed)} files are clean, and {unchanged} are unchanged")
    return 0 if built and clean == len(changed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
