"""What `draftgraph check` makes of driver calls: those recorded on an H100, and edits of them."""

import json

import pytest

from check_support import findings_in, rules_in
from fault_programs import IN_PYTORCH, SEEN_BY_CHECK
from sim_support import SOURCES, program, sim

RECORDINGS = SOURCES.with_name("tools") / "check" / "recordings"
RECORDED = [fault[:3] for fault in SEEN_BY_CHECK] + [("pytorch", *fault) for fault in IN_PYTORCH]


def recording(name):
    return [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").read_text().splitlines()]


def last(calls, action):
    return [call for call in calls if call.get("action") == action][-1]


@pytest.mark.parametrize(("name", "case", "rules"), RECORDED)
def test_recorded_fault_is_found_and_its_twin_is_not(name, case, rules):
    assert set(rules_in(recording(f"{name}-{case}"))) == set(rules.split())
    assert rules_in(recording(f"{name}-{case}-fixed")) == []


# The sizes in a shortage are the card's own.
@pytest.mark.parametrize(
    ("name", "case"), [fault[:2] for fault in SEEN_BY_CHECK if fault[0] != "graph_budget"]
)
def test_a_finding_reads_as_it_does_under_sim(name, case):
    def gist(finding):
        roles = [site["role"] for site in finding["sites"]]
        if case == "eager-event":  # events are not watched between captures
            roles = [role for role in roles if role != "recorded by"]
        return finding["rule"], finding["message"], roles

    found = findings_in(recording(f"{name}-{case}"))
    assert gist(found[0]) == gist(sim(program(name), case).findings[0])


def test_work_on_another_devices_stream_is_wrong_device():
    calls = recording("escaped_work-stream")
    last(calls, "CreateStream")["device"] = 1
    finding = findings_in(calls)[0]
    assert finding["rule"] == "wrong-device"
    assert "stream 2 on device 1 while this thread was capturing stream 1" in finding["message"]


def test_pytorch_capturing_on_the_wrong_devices_stream_gives_an_empty_graph():
    calls = recording("pytorch-empty_graph")
    begun = last(calls, "BeginCapture")
    for call in calls:
        if call.get("stream") != begun["stream"]:
            call["device"] = 1
    assert rules_in(calls) == ["wrong-device", "empty-graph"]
