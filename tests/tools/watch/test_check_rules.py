"""What `draftgraph check` makes of sequences of driver calls that are written out here."""

import pytest

from check_support import findings_in, rules_in

MAIN, SIDE, EVENT, GRAPH, INSTANCE, BUFFER = 70, 71, 80, 90, 91, 4096
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 201, 400
UNSUPPORTED, INVALIDATED, UNJOINED, ISOLATION, IMPLICIT = 900, 901, 904, 905, 906
SCALE = {"handle": 1, "op": "scale", "addresses": [BUFFER + 4, 64]}
OTHER = {"handle": 2, "op": "other", "addresses": []}


def call(name, action="Other", **fields):
    return {"name": name, "action": action, "thread": 1} | fields


def captured(each):
    return each | {"stream_state": "Capturing"}


def failed(each, result):
    return each | {"result": result}


def launch(stream, **fields):
    return call("cudaLaunchKernel", "Work", stream=stream, op="scale", **fields)


def record(stream):
    return call("cudaEventRecord", "RecordEvent", stream=stream, event=EVENT)


def wait(stream):
    return call("cudaStreamWaitEvent", "WaitForEvent", stream=stream, event=EVENT)


def instantiate(*nodes, action="Instantiate", graph=GRAPH):
    return call("cudaGraphInstantiate", action, graph=graph, instance=INSTANCE, nodes=nodes)


BEGIN = captured(call("cudaStreamBeginCapture", "BeginCapture", stream=MAIN))
WORK = captured(launch(MAIN, nodes=[SCALE]))
END = call("cudaStreamEndCapture", "EndCapture", stream=MAIN, graph=GRAPH)
FORK = [captured(record(MAIN)), captured(wait(SIDE)), captured(launch(SIDE))]
MALLOC = call("cudaMalloc", "Allocate", address=BUFFER, bytes=256)
FREE = call("cudaFree", "Release", address=BUFFER)
REPLAY = call("cudaGraphLaunch", "Replay", instance=INSTANCE, stream=MAIN)
READY = [MALLOC, BEGIN, WORK, END, instantiate(SCALE, OTHER), REPLAY]


def only_message(calls):
    (finding,) = findings_in(calls)
    return f"{finding['rule']}: {finding['message']}"


@pytest.mark.parametrize(
    ("calls", "rules"),
    [
        ([BEGIN, launch(SIDE)], ["escaped-work"]),
        ([BEGIN, launch(SIDE, device=1)], ["wrong-device"]),
        ([BEGIN, launch(SIDE, thread=2)], []),
        ([BEGIN, launch(SIDE, relaxed=True)], []),
        ([BEGIN, END, launch(SIDE)], []),
        ([BEGIN, call("cudaDeviceReset", "ResetDevice"), launch(SIDE)], []),
        ([BEGIN, failed(launch(1), IMPLICIT)], ["escaped-work"]),
        ([BEGIN, END, instantiate(), REPLAY, REPLAY], ["empty-graph"]),
        ([BEGIN, END, instantiate()], []),
        (
            [BEGIN, call("cudaMemcpy", "Work", stream=1, op="copy", result=IMPLICIT)],
            ["unsafe-call"],
        ),
        ([BEGIN, call("cudaStreamDestroy", "DestroyStream", stream=MAIN)], ["capture-boundary"]),
        ([record(SIDE), BEGIN, failed(wait(MAIN), ISOLATION)], ["capture-boundary"]),
        (
            [BEGIN, captured(record(MAIN)), END, failed(wait(SIDE), INVALID_VALUE)],
            ["capture-boundary"],
        ),
        ([BEGIN, failed(MALLOC, UNSUPPORTED), failed(END, INVALIDATED)], ["unsafe-call"]),
    ],
)
def test_work_around_a_capture(calls, rules):
    assert rules_in(calls) == rules


def test_a_launch_with_the_wrong_device_current_is_named():
    calls = [BEGIN, failed(launch(MAIN, device=1), INVALID_HANDLE)]
    assert "with device 1 current" in only_message(calls)


def test_the_fork_that_was_not_joined_is_named():
    message = only_message([BEGIN, *FORK, failed(END, UNJOINED)])
    assert "stream 2 on device 0, forked by event 1" in message


def test_the_thread_that_invalidated_a_capture_is_named_once():
    echoes = [failed(launch(MAIN), INVALIDATED), failed(END, INVALIDATED)]
    message = only_message([BEGIN, failed(MALLOC, UNSUPPORTED) | {"thread": 2}, *echoes])
    assert message.startswith("foreign-thread: cudaMalloc was called on thread 2 while thread 1")


def test_ending_the_legacy_stream_is_named_as_the_cause():
    calls = [BEGIN, failed(END | {"stream": 1}, IMPLICIT), failed(END, INVALIDATED)]
    assert "cudaStreamEndCapture used the legacy stream" in only_message(calls)


def test_an_ordinary_error_is_blamed_only_if_nothing_showed_the_capture_valid_after_it():
    innocent = [failed(FREE, INVALID_VALUE), WORK, call("cudaGetDevice", result=INVALID_CONTEXT)]
    calls = [BEGIN, *innocent, failed(MALLOC, OUT_OF_MEMORY)]
    assert rules_in([*calls, END]) == []
    assert "cudaMalloc failed with error 2" in only_message([*calls, failed(END, INVALIDATED)])


@pytest.mark.parametrize("first_to_notice", [END, launch(MAIN)])
def test_an_invalidation_is_reported_even_if_its_cause_was_missed(first_to_notice):
    assert "whose cause was not seen" in only_message([BEGIN, failed(first_to_notice, INVALIDATED)])


@pytest.mark.parametrize(
    "calls",
    [
        [*READY, FREE],
        [*READY, FREE, MALLOC],
        [MALLOC, BEGIN, WORK, END, FREE, MALLOC, instantiate(SCALE)],
        [MALLOC, instantiate(SCALE), FREE],
        [*READY, call("", "DestroyGraph", graph=GRAPH), FREE],
        [*READY, call("", "EditNode", instance=INSTANCE, node=OTHER["handle"]), FREE],
    ],
    ids=["freed", "reused", "before-instantiation", "built-by-hand", "graph-gone", "other-edited"],
)
def test_memory_freed_under_a_graph_is_found_at_its_replay(calls):
    assert rules_in(calls) == []
    assert "'scale' in a replayed graph uses allocation 1 " in only_message([*calls, REPLAY])


@pytest.mark.parametrize(
    "calls",
    [
        [failed(FREE, INVALID_VALUE)],
        [MALLOC | {"address": BUFFER + 256}, FREE | {"address": BUFFER + 256}],
        [FREE, call("", "EditNode", instance=INSTANCE, node=SCALE["handle"])],
        [FREE, instantiate(OTHER, action="Update", graph=GRAPH + 5)],
        [FREE, call("", "DestroyInstance", instance=INSTANCE), instantiate(OTHER, graph=GRAPH + 5)],
    ],
    ids=["refused", "neighbour", "edited", "updated", "handle-reused"],
)
def test_a_free_that_leaves_the_graph_whole_is_not_a_finding(calls):
    assert rules_in([*READY, *calls, REPLAY]) == []


@pytest.mark.parametrize(("kind", "rules"), [("addresses", ["stale-pointer"]), ("members", [])])
def test_an_address_that_may_be_a_number_counts_only_outside_a_struct(kind, rules):
    node = {"handle": 1, "op": "scale", kind: [BUFFER + 2**16]}
    assert rules_in([MALLOC | {"bytes": 2**20}, instantiate(node), FREE, REPLAY]) == rules


def test_a_child_graphs_memory_is_known_from_its_capture():
    holder = OTHER | {"handle": SCALE["handle"]}
    child = captured(launch(MAIN, nodes=[holder, SCALE]))
    calls = [MALLOC, BEGIN, child, END, FREE, instantiate(holder, SCALE), REPLAY]
    assert rules_in(calls) == ["stale-pointer"]


def test_memory_that_is_mapped_again_in_place_is_not_stale():
    mapped, unmapped = MALLOC | {"memory": "Mapped"}, FREE | {"bytes": 256}
    asleep = [mapped, *READY[1:], unmapped]
    assert rules_in([*asleep, REPLAY]) == ["stale-pointer"]
    assert rules_in([*asleep, mapped, REPLAY]) == []
    assert rules_in([*asleep, mapped, REPLAY, unmapped, REPLAY]) == ["stale-pointer"]


def test_a_launch_that_runs_out_of_memory_is_over_budget():
    launched = failed(REPLAY | {"action": "Work"}, OUT_OF_MEMORY)
    assert "beside 1 instantiated graphs" in only_message([*READY, launched])
