"""Passes driver calls through the checker of `draftgraph check`, with no GPU."""

import json
import subprocess

import pytest

from sim_support import BUILD


def findings_in(calls):
    checker = BUILD / "tests" / "tools" / "check" / "check_recording"
    if not checker.exists():
        pytest.skip("needs the CUDA 13 Toolkit with CUPTI")
    lines = "".join(json.dumps(call) + "\n" for call in calls)
    found = subprocess.check_output([checker], input=lines, text=True, timeout=60)
    return [json.loads(line) for line in found.splitlines()]


def rules_in(calls):
    return [finding["rule"] for finding in findings_in(calls)]
