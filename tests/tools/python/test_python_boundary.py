"""What crosses between Python and the library: tensors, streams, threads and imports."""

import subprocess
import sys
import threading
import time
import weakref

import pytest
import torch

from draftgraph import (
    TINY_DRAFTER,
    Batch,
    CaptureContext,
    Deadlines,
    Drafter,
    Error,
    ErrorCode,
    Proposal,
    RankGroup,
    Verifier,
)
from embedding_support import Server
from sim_support import needs_gpu

BAD_TAPS = {
    r"has shape \[8, 192\], but should have \[any, 576\]": lambda taps: taps[:, :192],
    r"has shape \[576\]": lambda taps: taps[0],
    r"has shape \[0, 576\], so it is empty": lambda taps: taps[:0],
    "has type int32, but should have bf16": torch.Tensor.int,
    "has type float64": torch.Tensor.double,
    r"has strides \[1, 8\]": lambda taps: taps.T.contiguous().T,
    "has a row stride of 0": lambda taps: taps[:1].expand(8, -1),
    "cannot be shared through DLPack": lambda taps: taps.to("meta"),
    "has type list, but should be a tensor": torch.Tensor.tolist,
    "is missing": lambda _: None,
}


def test_bad_tensors_are_refused_by_name_and_change_nothing(rank):
    server = Server(rank)
    server.start(0, 8)
    expected = server.draft(0, 8)
    for reason, spoil in BAD_TAPS.items():
        with pytest.raises(Error, match=f"^taps {reason}") as refusal:
            server.drafter.insert(spoil(server.taps[8:16]), server.ints(0), server.ints(0))
        assert refusal.value.code is ErrorCode.INVALID_INPUT
    batch = server.batch(0, 8)
    for reason, fields in {
        r"positions has shape \[2, 1\]": {"positions": server.ints(8, 8)},
        "anchors has type fp32": {"anchors": server.ints(1).float()},
        "anchors is missing": {"anchors": None},
        "seeds is missing": {"temperatures": server.ints(1).float()},
        "the batch must be": {"slots": server.ints(0, 1, 2, 3)},
    }.items():
        with pytest.raises(Error, match=reason):
            server.drafter.draft(batch._replace(**fields))
    with pytest.raises(Error, match="batch must be a Batch"):
        server.drafter.draft(batch[:3])
    assert server.draft(0, 8) == expected


def test_axes_in_the_wrong_order_are_refused(rank, device):
    server, verifier = Server(rank), Verifier(rank, 16, 3)
    batch = Batch(server.ints(0, 1), server.ints(0, 0))
    with pytest.raises(Error, match=r"^taps has shape \[4, 2, 576\].*first axis of 2"):
        server.drafter.insert(server.taps[:8].view(4, 2, -1), batch.slots, batch.positions)
    logits, drafts = torch.zeros(2, 4, 16, device=device), server.ints([0] * 3, [0] * 3)
    with pytest.raises(Error, match=r"^logits has shape \[4, 2, 16\]"):
        verifier.verify(batch, logits.view(4, 2, 16), Proposal(drafts))
    with pytest.raises(Error, match=r"^probabilities has shape \[3, 2, 16\]"):
        verifier.verify(batch, logits, Proposal(drafts, logits.new_ones(3, 2, 16)))
    verifier.verify(batch, logits.view(1, 8, 16), Proposal(drafts))
    assert torch.from_dlpack(verifier.outputs.counts)[:2].tolist() == [4, 4]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dtype": torch.int8}, "dtype must be one of"),
        ({"slots": 2**40}, "slots must be a 32-bit integer"),
        ({"slots": torch.tensor(2.0)}, "slots must be a 32-bit integer"),
        ({"slots": 4097}, "slots must be"),
        ({"distribution": "sparse"}, "distribution must be one of dense, top32"),
        ({"vocabulary_shard": (0, 8)}, "vocabulary_shard must be a range"),
    ],
)
def test_bad_options_are_refused_by_name(virtual_devices, options, reason):
    with pytest.raises(Error, match=reason):
        Drafter(virtual_devices.group([0]).ranks[0], TINY_DRAFTER, **options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"devices": 2}, "devices must list a device for each rank"),
        ({"deadlines": 5}, "deadlines must be a Deadlines"),
        ({"deadlines": Deadlines(host="60")}, "a deadline must be a number"),
        ({"deadlines": Deadlines(device=0)}, "a deadline is 0.001 to"),
        ({"transport": ["nccl"]}, "transport must be one of"),
    ],
)
def test_bad_options_of_a_group_are_refused_by_name(options, reason):
    with pytest.raises(Error, match=reason):
        RankGroup(**{"devices": [0], "virtual": True} | options)


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        (("step", 1), "shape must be a sequence of sizes"),
        (("step", [1.5]), "a size in shape must be a 32-bit integer"),
        ((1, [1]), "name must be a str"),
    ],
)
def test_a_bad_key_of_a_graph_is_refused_by_name(virtual_devices, key, reason):
    drafter = Drafter(virtual_devices.group([0]).ranks[0], TINY_DRAFTER)
    with pytest.raises(Error, match=reason):
        drafter.capture(*key, lambda: None)
    with pytest.raises(Error, match=reason):
        drafter.replay(*key)


def test_a_seed_that_is_no_number_is_refused_by_name(request, monkeypatch):
    monkeypatch.setenv("DRAFTGRAPH_SEED", "seven")
    with pytest.raises(Error, match="DRAFTGRAPH_SEED takes a whole number, not 'seven'"):
        request.getfixturevalue("virtual_devices")


def test_parameters_and_inference_tensors_cross(rank):
    server = Server(rank)
    server.start(0, 8)
    server.drafter.add(1)
    server.drafter.insert(torch.nn.Parameter(server.taps[:8]), server.ints(1), server.ints(0))
    with torch.inference_mode():
        assert server.draft(1, 8) == server.draft(0, 8)


def test_a_graph_keeps_its_tensors_alive(rank):
    server = Server(rank)
    server.start(0, 8)
    expected = server.draft(0, 8)
    batch = server.batch(0, 8)
    graph = CaptureContext(rank).capture(lambda held=batch: server.drafter.draft(held))
    memory = weakref.ref(batch.anchors.untyped_storage())
    del batch
    server.draft(0, 4)
    server.insert(0, 0, 8)
    assert memory() is not None
    graph.replay()
    assert server.results() == expected


def test_other_threads_run_while_a_rank_waits(device):
    group = RankGroup([0, 0], virtual=device == "cpu", deadlines=Deadlines(host=20))
    waiting = threading.Thread(target=group.ranks[0].barrier)
    waiting.start()
    time.sleep(0.2)  # with Python's lock held, the wait would have to time out before this returned
    assert waiting.is_alive()
    group.ranks[1].barrier()
    waiting.join()


def test_an_exception_on_one_rank_releases_the_other_and_is_the_one_raised(virtual_devices):
    def task(rank):
        if rank.index == 1:
            raise KeyError("the server's own")
        Server(rank)

    with pytest.raises(KeyError, match="the server's own"):
        virtual_devices.group([0, 1]).run(task)


def test_importing_loads_neither_pytorch_nor_the_command_line():
    code = "import draftgraph, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "typer", "rich", "tokenizers", "huggingface_hub"} & set(loaded)


# ---- On a GPU, where a call returns before its work has run.


@pytest.fixture
def server():
    needs_gpu()
    return Server(RankGroup([0]).ranks[0])


def keep_busy():
    torch.cuda._sleep(200_000_000)


class ProtocolOnly:
    """As a library would be that has only __dlpack__."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, ProtocolOnly], ids=["direct", "protocol"])
def test_on_a_gpu_a_call_waits_for_its_tensors_and_its_reader_waits_for_it(server, wrap):
    server.start(0, 8)
    expected = server.draft(0, 8)
    server.draft(0, 4)
    batch, zero, taps = server.batch(0, 8), server.ints(0), torch.zeros_like(server.taps[:8])
    inserting, drafting, reading = (torch.cuda.Stream() for _ in range(3))
    torch.cuda.synchronize()
    keep_busy()
    taps.copy_(server.taps[:8])
    server.drafter.insert(wrap(taps), zero, zero, stream=inserting)
    del taps
    torch.zeros_like(server.taps[:8])  # takes the same memory, if that has been let go
    with torch.cuda.stream(drafting):
        server.drafter.draft(batch)
    assert not drafting.query()  # so the host has not waited
    with torch.cuda.stream(reading):
        assert server.results() == expected


def test_on_a_gpu_a_cpu_tensor_is_refused_by_name(server):
    with pytest.raises(Error, match=r"taps is on the CPU, but rank 0 is on GPU 0 \[wrong-device\]"):
        server.drafter.insert(server.taps.cpu(), server.ints(0), server.ints(0))


def test_on_a_gpu_the_callers_capture_must_be_adopted(server):
    server.start(0, 8)
    expected = server.draft(0, 8)
    batch, stream, graph = server.batch(0, 8), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    tokens = server.output("tokens")
    server.drafter.prime(stream)
    with torch.cuda.graph(graph, stream=stream):
        with pytest.raises(Error, match="adopt"):
            server.drafter.draft(batch)
        with CaptureContext(server.drafter.rank).adopt():
            server.drafter.draft(batch)
        copied = tokens + 0
    tokens.zero_()
    graph.replay()
    assert copied[0].tolist() == expected[1]


def test_on_a_gpu_threads_that_share_it_are_refused_its_default_stream():
    needs_gpu()
    with pytest.raises(Error, match="need a stream each"):
        RankGroup([0, 0]).run(lambda rank: Drafter(rank, TINY_DRAFTER).add(0))


@pytest.mark.parametrize("imports", ["torch, draftgraph", "draftgraph, torch"])
def test_on_a_gpu_either_may_be_imported_first(imports):
    needs_gpu()
    code = f"""import {imports}
drafter = draftgraph.Drafter(draftgraph.RankGroup([0]).ranks[0], draftgraph.TINY_DRAFTER)
drafter.add(0)
drafter.draft(draftgraph.Batch(*torch.tensor([[0], [3], [1]], device="cuda")))
print(int(torch.from_dlpack(drafter.outputs.faults)[0]))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120) == "5\n"
