"""`draftgraph check` never passes a program that it did not watch."""

import json
import signal

import pytest

from draftgraph import Error
from draftgraph._watch import check as _check
from sim_support import watched


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs a shell script that writes the records which the injected library would."""
    monkeypatch.setattr(_check, "_require_library", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*notes, status=0):
        lines = "".join(json.dumps({"note": note}) + "\n" for note in notes)
        script = f'printf %s "$0" >> "$DRAFTGRAPH_CHECK_REPORTS"; exit {status}'
        return _check.run(["sh", "-c", script, lines], tmp_path / "report.jsonl")

    return run


@pytest.mark.parametrize("status", [0, 7])
def test_a_watched_program_keeps_its_status(check, capsys, status):
    assert check("started", status=status) == status
    assert capsys.readouterr().err == ""


def test_a_program_that_never_started_cuda_does_not_pass(check, capsys):
    assert check() == 2
    assert "nothing was checked" in capsys.readouterr().err


def test_a_process_that_could_not_be_watched_does_not_pass(check, capsys):
    assert check("started", "failed: CUPTI gave an error") == 2
    assert "not fully checked" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_record_that_was_cut_short_does_not_pass(check, ending):
    script = 'printf %s "$0" >> "$DRAFTGRAPH_CHECK_REPORTS"'
    with pytest.raises(Error, match="a finding was cut short"):
        _check.run(["sh", "-c", script, '{"note": "started"}\n{"rule": "sta' + ending], None)


def test_a_check_that_cannot_start_is_told_from_a_finding():
    result = watched("check", "no-such-program")
    assert result.returncode == 2
    assert result.stderr.startswith("error: ")


def test_another_tools_injection_is_not_replaced(check, monkeypatch):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", "/opt/profiler.so")
    with pytest.raises(Error, match=r"one tool at a time.* /opt/profiler\.so"):
        check("started")


def test_a_build_without_the_library_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(_check, "LIBRARY", tmp_path / "absent.so")
    with pytest.raises(Error, match="built with the CUDA 13 Toolkit"):
        _check.run(["true"], None)


def test_a_library_that_cannot_load_points_to_sim(monkeypatch, tmp_path):
    monkeypatch.setattr(_check, "LIBRARY", tmp_path / "empty.so")
    _check.LIBRARY.touch()
    with pytest.raises(Error, match=r"needs an NVIDIA driver.* try draftgraph sim"):
        _check.run(["true"], None)
