"""Installs the committed tree as users do. Each way is a whole build, so `tools/test --package`
runs these, and `tools/test` does not."""

import json
import shutil
import subprocess
import sys

import pytest

from manual_support import ROOT
from package_support import run

BUILD_SECONDS = 3600
LOAD_PLUG_INS = """
from importlib.metadata import distribution
for entry in distribution("draftgraph").entry_points:
    if "plugins" in entry.group and entry.load():
        print(entry.group)
"""


@pytest.fixture(autouse=True)
def _away_from_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def wheel(pip, folder):
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    run(pip, "wheel", "--no-deps", "./clone", cwd=folder, timeout=BUILD_SECONDS)
    shutil.rmtree(folder / "clone")
    (built,) = folder.glob("draftgraph-*.whl")
    return built


def git_url(pip, folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_fresh_environment_generates_and_simulates(source, tmp_path):
    programs, empty = tmp_path / "environment/bin", tmp_path / "empty"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", source(programs / "pip", tmp_path), timeout=BUILD_SECONDS)
    empty.mkdir()

    about = run(programs / "pip", "show", "--files", "draftgraph")
    assert "licenses/LICENSE" in about
    assert [name for name in about.split() if name.endswith((".a", ".h", ".hpp"))] == []
    groups = run(programs / "python", "-c", LOAD_PLUG_INS, cwd=empty).split()
    assert sorted(groups) == ["sglang.srt.plugins", "vllm.general_plugins"]
    record = run(programs / "draftgraph", "generate", "--json", "--max-tokens", 8, cwd=empty)
    assert json.loads(record)["evidence"] == "cpu-model"
    assert len(json.loads(record)["output_ids"]) == 8

    if shutil.which("nvcc") is None:
        pytest.skip("sim needs the CUDA 13 Toolkit")
    fault = ROOT / "tests/sim/faults/stale_pointer.cu"
    run("nvcc", "-g", "-cudart", "shared", fault, "-o", tmp_path / "program")
    command = [programs / "draftgraph", "sim", "--", tmp_path / "program", "reused"]
    result = subprocess.run(command, cwd=empty, capture_output=True, text=True, timeout=120)
    assert (result.returncode, "stale-pointer" in result.stderr) == (1, True), result.stderr
    run(*command, "fixed", cwd=empty)
    assert not any(empty.iterdir())
