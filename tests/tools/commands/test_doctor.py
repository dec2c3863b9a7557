import os
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from draftgraph import Error, _native
from draftgraph._doctor import checks, junit
from draftgraph._doctor.checks import Check, Evidence, Status
from draftgraph._doctor.machine import Machine
from sim_support import BUILD

WITHOUT_GPUS = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def doctor(*flags, env=WITHOUT_GPUS):
    command = [sys.executable, "-m", "draftgraph", "doctor", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, env=env)


def suites(path):
    return {suite.get("name"): suite for suite in ElementTree.parse(path).getroot()}


def test_without_cards_it_runs_the_model_and_skips_the_rest_with_the_reason(tmp_path):
    result = doctor("--junit", tmp_path / "report.xml")
    assert result.returncode == 0, result.stdout + result.stderr
    for fact in ("CUDA runtime", "NCCL", "devices", "peer access", "transport     peer pushes"):
        assert f"\n{fact}" in result.stdout
    assert result.stdout.endswith("6 passed, 0 failed, 11 skipped\n")
    found = suites(tmp_path / "report.xml")
    assert [found["cpu-model"].get(key) for key in ("tests", "failures", "skipped")] == list("600")
    reasons = [each.get("message") for each in found["two-gpu"].iter("skipped")]
    assert reasons == ["needs two distinct cards, and found 0"] * 6


def test_require_turns_only_that_labels_skips_into_failures(tmp_path):
    result = doctor("--require", "two-gpu", "--junit", tmp_path / "report.xml")
    assert result.returncode == 1
    failures = {name: one.get("failures") for name, one in suites(tmp_path / "report.xml").items()}
    assert failures == {"cpu-model": "0", "one-gpu": "0", "two-gpu": "6"}


@pytest.mark.skipif(_native.cuda_device_count() == 0, reason="needs a GPU")
def test_on_a_gpu_its_checks_pass(tmp_path):
    result = doctor("--require", "one-gpu", "--junit", tmp_path / "report.xml", env=os.environ)
    assert result.returncode == 0, result.stdout + result.stderr
    assert suites(tmp_path / "report.xml")["one-gpu"].get("skipped") == "0"


def test_unwritable_report_is_refused_before_any_check(tmp_path):
    result = doctor("--junit", tmp_path / "missing" / "report.xml")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")


def test_two_numbers_for_one_card_are_not_two_cards():
    def machine(*uuids):
        return Machine(_native.make_cpu_driver(3), [SimpleNamespace(uuid=one) for one in uuids])

    obstacles = {check.obstacle for check in checks.plan(machine("a", "a"), Evidence.TWO_GPU)}
    assert obstacles == {"needs two distinct cards, and found 1"}
    assert machine("a", "a", "b").two_cards() == [0, 2]


def test_failure_is_reported_and_its_text_stays_text():
    def broken():
        raise Error('<a href="x">&\x00')

    result = checks.carry_out(Check(Evidence.CPU_MODEL, "broken", broken), required=False)
    assert result.status is Status.FAILED
    (failure,) = ElementTree.fromstring(junit.to_xml({}, [result])).iter("failure")
    assert failure.get("message") == '<a href="x">&\ufffd'


@pytest.mark.parametrize(
    ("required", "status", "said"),
    [("", 0, "SKIPPED"), ("one-gpu", 0, "SKIPPED"), ("two-gpu", 1, "found 0"), ("2", 1, "takes")],
)
def test_ctest_can_require_two_cards(required, status, said):
    result = subprocess.run(
        [BUILD / "tests" / "capture_tests", "--gtest_filter=CoreContract.PairCapture/two_gpu"],
        env=WITHOUT_GPUS | {"DRAFTGRAPH_REQUIRE": required},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == status
    assert said in result.stdout
    assert ("SKIPPED" in result.stdout) == (status == 0)


def test_the_nccl_that_is_already_loaded_is_the_one_used():
    loaded = BUILD / "python" / "draftgraph" / "_sim_libraries" / "libnccl.so.2"
    if not loaded.exists():
        pytest.skip("needs a second NCCL, which sim brings")
    # Privately, as PyTorch loads its own.
    script = (
        "import ctypes, sys; from draftgraph import _native; "
        "[ctypes.CDLL(path) for path in sys.argv[1:]]; print(_native.cuda_versions().nccl)"
    )
    for paths in ([loaded], []):
        used = subprocess.check_output(
            [sys.executable, "-c", script, *paths], text=True, timeout=60
        )
        assert (str(loaded) in used) == bool(paths), used
