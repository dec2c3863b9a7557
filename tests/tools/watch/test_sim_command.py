"""`draftgraph sim` as a command."""

import shutil
import subprocess

import pytest

from sim_support import SOURCES, program, sim


def sample(case, *options):
    return sim(program("samples"), case, "fixed", options=options)


def test_seed_picks_the_order_of_streams_and_of_branches():
    orders = [sample("order", "--seed", seed).stdout.split() for seed in range(6)]
    assert sample("order", "--seed", 3).stdout.split() == orders[3]
    for part in zip(*orders, strict=True):
        assert {"".join(sorted(order)) for order in part} == {"aaaabbbbcccc"}
        assert len(set(part)) > 3


def test_devices_are_as_asked():
    assert sample("devices").stdout == "2 0"
    assert sample("devices", "--devices", 64, "--integrated").stdout == "64 1"


@pytest.mark.parametrize("seed", range(3))
def test_blocking_calls_wait_across_devices(seed):
    result = sample("across-devices", "--seed", seed)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0", "")


def test_exit_status_is_the_programs_and_says_that_kernels_did_not_run():
    result = sample("exit")
    assert (result.returncode, result.findings) == (7, [])
    assert "kernel bodies do not run" in result.stderr
    crashed = sim("sh", "-c", "kill -SEGV $$")
    assert crashed.returncode == 139
    assert "signal 11" in crashed.stderr


def test_findings_of_a_child_process_count():
    result = sim("sh", "-c", '"$0" stream; exit 0', program("escaped_work"))
    assert (result.returncode, result.rules) == (1, ["escaped-work"])


def test_arguments_and_input_reach_the_program_untouched():
    result = sim("sh", "-c", 'cat; echo "$@"', "sh", "--seed", "a  $b", stdin="in\n")
    assert result.stdout == "in\n--seed a  $b\n"


def test_a_run_that_checked_nothing_fails():
    result = sim("true")
    assert (result.returncode, "nothing was checked" in result.stderr) == (2, True)
    assert sim("sh", "-c", "exit 7").returncode == 7


def test_calls_fail_and_devices_stall_or_die_on_request():
    assert sample("statuses").stdout == "0 0 0 0 0 0 "
    assert sample("statuses", "--fail", "cudaMalloc:2").stdout == "0 0 2 0 0 0 "
    assert sample("statuses", "--fail", "any:3").stdout == "0 999 0 0 0 0 "
    assert sample("statuses", "--kill", "0:2").stdout == "0 0 0 719 719 719 "
    stalled = sample("statuses", "--stall", "0:1", "--patience", 0.1)
    assert (stalled.stdout, stalled.rules) == ("0 0 0 ", ["deadlock"])


def test_per_thread_default_stream_can_be_captured_and_exported(tmp_path):
    result = sample("default-stream", "--dot", tmp_path / "new folder")
    assert (result.returncode, result.stderr) == (0, "")
    (graph,) = (tmp_path / "new folder").iterdir()
    for line in ['n0 [label="scale"]', 'n1 [label="fill"]', "n0 -> n1"]:
        assert line in graph.read_text()


@pytest.mark.parametrize("case", ["freed-rows", "freed-values"])
def test_pointers_are_found_in_an_awkward_signature(case):
    assert sample(case).rules == ["stale-pointer"]


def test_other_calls_fail_by_name():
    result = sample("unsupported")
    assert (result.stdout, result.rules) == ("cudaErrorNotSupported", ["unsupported-call"])
    assert "cudaIpcGetMemHandle" in result.stderr


def test_static_runtime_is_explained(tmp_path):
    program("samples")
    built = tmp_path / "static"
    source = SOURCES / "faults" / "escaped_work.cu"
    subprocess.run(
        [shutil.which("nvcc") or pytest.skip("needs nvcc on PATH"), source, "-o", built], check=True
    )
    result = sim(built)
    assert result.returncode == 1
    assert "-cudart shared" in result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--fail", "cudaMaloc"], "no call 'cudaMaloc'"),
        (["--fail", "cudaMalloc:0"], "CALL:N"),
        (["--stall", "2"], "below 2"),
        (["--patience", "nan"], "--patience"),
        (["--devices", "65"], "--devices"),
        (["--report", "/nonexistent/report"], "/nonexistent/report"),
    ],
)
def test_bad_option_is_refused_before_the_program_runs(options, words):
    result = sim("echo", "ran", options=options)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_missing_program_is_one_line():
    assert (
        sim("no-such-program").stderr
        == "error: 'no-such-program' is not a program that can be run\n"
    )
