"""`draftgraph check` on live programs."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from draftgraph import _native
from fault_programs import IN_PYTORCH, ON_ONE_DEVICE, SEEN_BY_CHECK
from sim_support import SOURCES, program, watched

pytestmark = pytest.mark.skipif(_native.cuda_device_count() == 0, reason="needs a GPU")
both_runtimes = pytest.mark.parametrize("runtime", ["", "_static"], ids=["shared", "static"])
PYTORCH_FAULTS = SOURCES.with_name("tools") / "check" / "pytorch_faults.py"
PYTORCH_CORRECT = PYTORCH_FAULTS.with_name("pytorch_correct.py")
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def check(*command, **settings):
    return watched("check", *command, **settings)


def assert_silent(result):
    assert (result.returncode, result.findings) == (0, []), result.stderr
    assert "draftgraph:" not in result.stderr


@both_runtimes
@pytest.mark.parametrize(("name", "case", "rules", "words"), SEEN_BY_CHECK)
def test_fault_is_reported_at_the_programs_own_lines(name, case, rules, words, runtime):
    result = check(program(name + runtime), case)
    assert set(result.rules) == set(rules.split()), result.stderr
    assert words in result.findings[0]["message"]
    # The driver can crash in the launch of a copy from host memory that is gone.
    crashed = case in ("host-freed", "unregistered") and result.returncode == 128 + signal.SIGSEGV
    assert result.returncode == 1 or crashed
    for site in result.findings[0]["sites"]:
        assert Path(site["frames"][0]["location"]).parent == SOURCES.resolve() / "faults"


@both_runtimes
@pytest.mark.parametrize(("name", "case"), [fault[:2] for fault in ON_ONE_DEVICE])
def test_corrected_twin_passes_in_silence(name, case, runtime):
    assert_silent(check(program(name + runtime), case, "fixed"))


@pytest.mark.parametrize(("case", "rules"), IN_PYTORCH)
def test_pytorch_fault_is_reported_at_its_line_of_python(case, rules):
    result = check(sys.executable, PYTORCH_FAULTS, case)
    assert set(result.rules) == set(rules.split()), result.stderr
    lines = PYTORCH_FAULTS.read_text().splitlines()
    (line,) = [number for number, text in enumerate(lines, 1) if text.endswith(f"fault: {case}")]
    places = [frame["location"] for frame in result.findings[0]["sites"][0]["frames"]]
    assert f"{PYTORCH_FAULTS}:{line}" in places, result.stderr


@pytest.mark.parametrize("case", [case for case, _ in IN_PYTORCH])
def test_corrected_pytorch_twin_passes_in_silence(case):
    assert_silent(check(sys.executable, PYTORCH_FAULTS, case, "fixed"))


def test_memory_that_pytorch_unmaps_is_stale_too():
    result = check(sys.executable, PYTORCH_FAULTS, "stale_pointer", env=EXPANDABLE)
    assert result.rules == ["stale-pointer"], result.stderr


@pytest.mark.parametrize(
    "case",
    [
        "graph",
        "training",
        "tables",
        "neighbours",
        "graphed_callables",
        "compiled",
        "reduce_overhead",
        "views",
        "nccl",
        "loader",
    ],
)
@pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["default", "expandable"])
def test_ordinary_pytorch_passes_in_silence(case, env):
    assert_silent(check(sys.executable, PYTORCH_CORRECT, case, env=env))


@pytest.mark.parametrize("flags", [[], ["--tp", "2", "--devices", "0,0"]], ids=["tp1", "tp2"])
def test_our_engine_passes_in_silence_with_the_same_output(flags):
    command = [sys.executable, "-m", "draftgraph", "generate", "--backend", "cuda", *flags]
    result = check(*command)
    assert_silent(result)
    assert result.stdout == subprocess.check_output(command, text=True, timeout=120)


def test_each_child_process_is_watched():
    both = '"$0" stream & "$1" sync; wait'
    result = check("sh", "-c", both, program("escaped_work"), program("unsafe_call_static"))
    assert sorted(result.rules) == ["escaped-work", "unsafe-call"]
    assert len({finding["process"] for finding in result.findings}) == 2
    assert result.stderr.count("in child process") == 2


@pytest.mark.parametrize("name", ["basic", "extended"])
def test_being_watched_changes_no_calls_result(name):
    traces = "".join((SOURCES / "traces" / f"{name}.tsv").read_text().splitlines(True)[:400])
    assert check(program("run_scripts"), stdin=traces).stdout.splitlines() == traces.splitlines()
