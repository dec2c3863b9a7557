"""The drop-in libraries return what the real ones do."""

import subprocess

import pytest

from sim_support import SOURCES, needs_gpu, program, sim

TRACES = ["basic.tsv", "extended.tsv"]


def mismatches(output, recorded):
    pairs = zip(output.splitlines(), recorded.splitlines(), strict=True)
    return [pair for pair in pairs if pair[0] != pair[1]]


@pytest.mark.parametrize("name", TRACES)
def test_recorded_traces_match(name):
    recorded = (SOURCES / "traces" / name).read_text()
    assert mismatches(sim(program("run_scripts"), stdin=recorded).stdout, recorded) == []


@pytest.mark.parametrize("name", TRACES)
def test_recorded_traces_still_match_a_gpu(name):
    needs_gpu()
    recorded = (SOURCES / "traces" / name).read_text()
    result = subprocess.run(
        [program("run_scripts")], input=recorded, capture_output=True, text=True, timeout=120
    )
    assert mismatches(result.stdout, recorded) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["runtime_test", "nccl_test"])
def test_ordinary_calls_work_in_silence(name, seed):
    result = sim(program(name), options=["--devices", 3, "--seed", seed])
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "[  PASSED  ]" in result.stdout


def test_the_same_runtime_test_passes_on_a_gpu():
    needs_gpu()
    assert subprocess.run([program("runtime_test")], timeout=120).returncode == 0
