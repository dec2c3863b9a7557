"""Runs each Python sample as it stands. A test supplies the names that the sample leaves open."""

import shutil
import sys
from functools import partial
from unittest.mock import Mock

import pytest
import torch

import draftgraph.torch
from draftgraph import TINY_DRAFTER
from embedding_support import DRAFTS, VOCABULARY, Server
from manual_support import each_version, samples, versions
from package_support import run
from saved_models import load, save
from sim_support import needs_gpu

# This one needs the server, so package/test_completions_server.py runs it.
RUN = {"engine: An example server"}


def runs(place):
    """Gives the test `execute(**names)`, which returns the names afterwards."""
    RUN.add(place)

    def execute(code, /, **given):
        names = vars(draftgraph) | {"torch": torch, "draftgraph": draftgraph} | given
        exec(compile(code, place, "exec"), names)
        return names

    return pytest.mark.parametrize(
        "execute", [partial(execute, c) for c in versions(place, "python")]
    )


def request_on(device):
    """Its prompt has 8 tokens."""
    ints = partial(torch.tensor, device=device)
    return {
        "device": device,
        "slot": 0,
        "slots": ints([0]),
        "starts": ints([0]),
        "positions": ints([8]),
        "anchors": ints([42]),
        "taps": torch.randn(8, 576, device=device).bfloat16(),
    }


def assert_drafted(drafter):
    assert torch.from_dlpack(drafter.outputs.faults)[0] == 0
    assert torch.from_dlpack(drafter.outputs.confidences)[0].min() > 0


def test_every_sample_has_a_test():
    assert {each.place for each in samples("python")} == RUN


@runs("README: Add it to your server")
def test_the_readmes_server(execute, device, tmp_path, monkeypatch):
    shutil.copytree(TINY_DRAFTER, tmp_path / "checkpoints" / "dspark")
    monkeypatch.chdir(tmp_path)
    names = execute(**request_on(device))
    assert_drafted(names["drafter"])
    assert names["tokens"].shape[1] == DRAFTS


@runs("embedding: A request's life")
def test_a_requests_life(execute, device):
    request = request_on(device)

    def target(anchors, drafts):
        """Agrees with every draft."""
        wanted = torch.cat([drafts[0].long(), anchors])
        return 100.0 * torch.nn.functional.one_hot(wanted, VOCABULARY), request["taps"]

    draws = {"temperatures": torch.ones(1, device=device), "seeds": request["slots"]}
    names = execute(tp_group=None, folder=TINY_DRAFTER, target=target, n=1, **request, **draws)
    assert_drafted(names["drafter"])
    assert torch.from_dlpack(names["verifier"].outputs.counts)[0] == DRAFTS + 1


@runs("embedding: A step in one call")
def test_a_step_in_one_call(execute, rank, device):
    drafter, request = Server(rank).drafter, request_on(device)
    drafter.add(0)
    rows = torch.arange(8, device=device)
    step = {"tokens": rows, "positions": rows, "anchors": rows[:3], "rejected": rows[2:3]}
    names = execute(drafter=drafter, offsets=rows[:2] * 8, **request | step)
    assert_drafted(drafter)
    assert names["drafts"][0].min() >= 0


@runs("embedding: Inside your own graph")
def test_on_a_gpu_your_own_graph(execute):
    needs_gpu()
    rank = draftgraph.torch.join("cuda")
    server, graph = Server(rank), torch.cuda.CUDAGraph()
    server.start(0, 8)
    expected = server.draft(0, 8)
    batch, stream = server.batch(0, 8), torch.cuda.Stream()
    execute(rank=rank, drafter=server.drafter, batch=batch, graph=graph, stream=stream)
    server.output("tokens").zero_()
    graph.replay()
    assert server.results() == expected


@runs("embedding: Your pages")
def test_your_pages(execute, rank, device):
    table = torch.full((8, 2), -1, dtype=torch.int32, device=device)
    table[0] = torch.tensor([3, 1])
    request = request_on(device)
    pages = {"page_count": 4, "block_table": table, "shared_positions": 0}
    drafter = execute(rank=rank, folder=TINY_DRAFTER, **request, **pages)["drafter"]
    drafter.insert(request["taps"], request["slots"], request["starts"])
    drafter.draft(draftgraph.Batch(request["slots"], request["positions"], request["anchors"]))
    assert_drafted(drafter)


@runs("embedding: Pages by layer")
def test_pages_by_layer(execute, rank, device):
    table = torch.ones(8, 1, dtype=torch.int32, device=device)
    request = request_on(device)
    names = execute(rank=rank, folder=TINY_DRAFTER, device=device, page_count=2, block_table=table)
    drafter = names["drafter"]
    drafter.add(0)
    drafter.insert(request["taps"], request["slots"], request["starts"])
    drafter.draft(draftgraph.Batch(request["slots"], request["positions"], request["anchors"]))
    assert_drafted(drafter)


@runs("engine: The engine")
def test_the_engine(execute, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "draftgraph.testing", None)  # which needs pytest
    execute()
    ended = [line for line in capsys.readouterr().out.splitlines() if not line.endswith("None")]
    assert sorted(line.split()[0] for line in ended) == ["0", "1"]


@runs("memory: Will it fit?")
def test_a_plan(execute, rank):
    assert execute(rank=rank, folder=TINY_DRAFTER)["plan"].device.peak.weights > 0


@runs("memory: Blocks")
def test_blocks(execute):
    prompt = list(range(40))
    names = execute(prompt=prompt, count=3, layer=2)
    assert names["keys_and_values"].shape == (1, 1, 2, 16, 1024)
    assert names["manager"].lease(prompt, 3, identity="my target and drafter").cached_tokens == 32


@runs("memory: Sleep")
def test_sleep(execute, rank):
    server = Server(rank)
    server.start(0, 8)
    before = server.draft(0, 8)
    execute(drafter=server.drafter)
    assert server.draft(0, 8) == before


@runs("memory: Your own layers")
@torch.no_grad()
def test_your_own_layers(execute, rank, device):
    layers = torch.nn.Sequential(*(torch.nn.Linear(8, 8, device=device) for _ in range(5)))
    x = torch.randn(2, 8, device=device)
    expected = layers(x)
    forward = execute(rank=rank, model=torch.nn.ModuleDict({"layers": layers}))["forward"]
    torch.testing.assert_close(forward(x), expected)


@runs("python: Capturing PyTorch code")
@torch.no_grad()
def test_capturing_pytorch_code(execute, rank, device):
    model = torch.nn.Embedding(16, 4, device=device)
    tokens = torch.arange(8, device=device)
    logits = execute(rank=rank, model=model, tokens=tokens, other_tokens=tokens + 8)["logits"]
    assert torch.equal(logits, model(tokens[:3]))


@runs("compress: The library call")
def test_factorising(execute, rank, device):
    layer = torch.nn.Linear(32, 24, device=device)
    names = execute(rank=rank, layer=layer, samples=torch.randn(64, 32, device=device))
    assert names["left"].shape == (24, 8)
    assert 0 < names["factors"].error < 1


@runs("checkpoints: Warnings")
def test_warnings(execute, rank, tmp_path):
    config, tensors = load(TINY_DRAFTER)
    tensors["fc.weight"].zero_()
    log = Mock()
    execute(rank=rank, folder=save(tmp_path / "drafter", config, tensors), log=log)
    assert "'fc.weight' is all zeros" in log.warning.call_args.args[0]


RUN.add(PYTEST_SAMPLE := "python: Tests without a GPU")


@each_version(PYTEST_SAMPLE, "python")
def test_a_test_without_a_gpu(code, tmp_path):
    (tmp_path / "test_mine.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-p", "draftgraph.testing", tmp_path]
    assert "1 passed" in run(*command)
