"""Each fault is reported under its rule, and its corrected twin passes in silence."""

import subprocess
from pathlib import Path

import pytest

from fault_programs import ON_ONE_DEVICE, ON_TWO_DEVICES
from sim_support import SOURCES, needs_gpu, program, sim

FAULTS = ON_ONE_DEVICE + ON_TWO_DEVICES


@pytest.mark.parametrize(("name", "case", "rules", "words"), FAULTS)
def test_fault_is_reported_under_its_rule(name, case, rules, words):
    result = sim(program(name), case)
    assert set(result.rules) == set(rules.split()), result.stderr
    assert words in result.findings[0]["message"]
    assert f"draftgraph: {result.rules[0]}: " in result.stderr
    assert result.returncode == 1
    for site in result.findings[0]["sites"]:
        assert Path(site["frames"][0]["location"]).parent == SOURCES.resolve() / "faults"


@pytest.mark.parametrize(("name", "case"), [fault[:2] for fault in FAULTS])
def test_corrected_twin_passes_in_silence(name, case):
    result = sim(program(name), case, "fixed")
    assert (result.returncode, result.stderr, result.findings) == (0, "", [])


@pytest.mark.parametrize(("name", "case"), [fault[:2] for fault in ON_ONE_DEVICE])
def test_corrected_twin_passes_on_a_gpu(name, case):
    needs_gpu()
    assert subprocess.run([program(name), case, "fixed"], timeout=60).returncode == 0


def test_freed_address_is_reused():
    assert sim(program("stale_pointer"), "reused").stdout == "same address: 1\n"


def test_site_is_the_line_of_the_launch():
    lines = (SOURCES / "faults" / "escaped_work.cu").read_text().splitlines()
    (line,) = [number for number, text in enumerate(lines, 1) if "fixed ? stream : other" in text]
    (finding,) = sim(program("escaped_work"), "stream").findings
    assert finding["sites"][0]["frames"][0]["location"].endswith(f"escaped_work.cu:{line}")
