"""Runs clang-tidy on every source of a build, .cu files too. Usage: tidy.py CLANG_TIDY BUILD_DIR"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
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


def cuda_flags(entry: dict[str, str]) -> list[str]:
    """clang does not take nvcc's flags, so it gets just the same headers and macros."""
    words = shlex.split(entry["command"])
    nvcc = Path(next(word for word in words if Path(word).name == "nvcc"))
    toolkit = nvcc.resolve().parents[1]
    return [
        *("-xcuda", "-std=c++20", "--cuda-host-only", "--cuda-gpu-arch=sm_90"),
        *(f"--cuda-path={toolkit}", f"-isystem{toolkit}/include/cccl", "-Wno-unknown-cuda-version"),
        *(f"-I{ROOT}/{folder}" for folder in INCLUDED),
        *(word for word in words if word.startswith("-D")),
    ]


def main(clang_tidy: str, build: str) -> int:
    by_file = {
        entry["file"]: entry
        for entry in json.loads(Path(build, "compile_commands.json").read_text())
    }
    entries = [
        entry
        for entry in by_file.values()
        if any(Path(entry["file"]).resolve().is_relative_to(ROOT / layer) for layer in LAYERS)
    ]

    def passes(entry: dict[str, str]) -> bool:
        flags = ["--", *cuda_flags(entry)] if entry["file"].endswith(".cu") else ["-p", build]
        command = [clang_tidy, "--quiet", entry["file"], *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(passes, entries))
    print(f"clang-tidy: {clean} of {len(entries)} files are clean")
    return 0 if entries and clean == len(entries) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
