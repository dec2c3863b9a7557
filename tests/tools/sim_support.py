"""Runs the programs in tests/sim under `draftgraph sim` or `draftgraph check`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from draftgraph import _native

BUILD = Path(_native.__file__).parents[2]
SOURCES = Path(__file__).parents[1] / "sim"


def program(name):
    path = BUILD / "tests" / "sim" / name
    if not path.exists():
        pytest.skip(f"{name} needs the CUDA 13 Toolkit, and NCCL if it uses that")
    return path


def needs_gpu():
    if _native.cuda_device_count() == 0:
        pytest.skip("needs a GPU")


def sim(*command, options=(), stdin=""):
    program("samples")
    return watched("sim", *command, options=options, stdin=stdin)


def watched(tool, *command, options=(), stdin="", env=None):
    """The finished process, with its report as `findings` and their `rules`."""
    with tempfile.NamedTemporaryFile("r") as report:
        arguments = [tool, "--report", report.name, *options, "--", *command]
        result = subprocess.run(
            [sys.executable, "-m", "draftgraph", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | (env or {}),
        )
        result.findings = [json.loads(line) for line in report]
    result.rules = [finding["rule"] for finding in result.findings]
    return result
