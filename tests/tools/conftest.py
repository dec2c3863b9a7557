import gc
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from draftgraph import TINY_DRAFTER, TINY_TARGET, RankGroup
from numpy_pair import Pair
from package_support import run
from sim_support import BUILD, needs_gpu

pytest_plugins = ["draftgraph.testing"]  # an installed package registers it by itself


class Command:
    """Runs draftgraph as a user would, in a process of its own."""

    def run(self, *arguments):
        command = [sys.executable, "-m", "draftgraph", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=240)

    def records(self, *arguments, backend="cpu"):
        result = self.run("generate", "--json", "--backend", backend, *arguments)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def error(self, *arguments):
        """The one line that a refused generate prints."""
        result = self.run("generate", "--backend", "cpu", *arguments)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        (line,) = result.stderr.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def cli():
    return Command()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Where tensors go: "cpu" is for a virtual device."""
    if request.param == "cuda":
        needs_gpu()
        gc.collect()  # a card's figures count the garbage of earlier tests too
    return request.param


@pytest.fixture
def rank(device, virtual_devices):
    return (virtual_devices.group([0]) if device == "cpu" else RankGroup([0])).ranks[0]


@pytest.fixture(scope="session")
def reference():
    path = Path(__file__).parents[1] / "data" / "tiny-dspark-expected.json"
    return json.loads(path.read_text())["prompts"]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of the CMake package, which has been moved since it was installed."""
    root = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", root / "staged")
    return (root / "staged").rename(root / "moved")


@pytest.fixture
def target(tmp_path):
    return shutil.copytree(TINY_TARGET, tmp_path / "target")


@pytest.fixture
def drafter(tmp_path):
    return shutil.copytree(TINY_DRAFTER, tmp_path / "drafter")


@pytest.fixture
def pair():
    """The smallest of random models, for tests that edit weights."""
    sizes = ["hidden_size", "intermediate_size", "head_dim", "vocab_size"]
    counts = ["num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
    return Pair(
        dict.fromkeys(sizes, 8) | dict.fromkeys(counts, 1),
        {"target_layer_ids": [0], "block_size": 2, "markov_rank": 4},
    )


@pytest.fixture
def prompts_file(tmp_path):
    def write(records):
        path = tmp_path / "prompts.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write
