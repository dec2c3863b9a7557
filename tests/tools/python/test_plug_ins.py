"""What the plug-ins share. tests/servers runs them in the servers."""

import logging
import subprocess
import sys

import pytest
import torch

from draftgraph import TINY_DRAFTER, TINY_TARGET, Deadlines, DraftFault, Error
from draftgraph_servers._loading import Choice, Target
from draftgraph_servers._monitor import Monitor
from draftgraph_servers._taps import Taps
from embedding_support import VOCABULARY, Server

LOG = logging.getLogger(__name__)


def test_a_server_without_the_hooks_still_starts_and_loads_nothing(tmp_path):
    for name in ("vllm", "sglang"):
        (tmp_path / f"{name}.py").touch()
        (tmp_path / f"{name}-0.5.dist-info").mkdir()
        (tmp_path / f"{name}-0.5.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 0.5\n")
    code = """
import sys, draftgraph_servers
draftgraph_servers.register_in_vllm()
draftgraph_servers.register_in_sglang()
sys.exit("draftgraph" in sys.modules or "torch" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0
    assert "tested with vllm 0.36.0, but this is vllm 0.5" in result.stderr
    assert "tested with sglang 1.0.1, but this is sglang 0.5" in result.stderr


def test_each_kind_of_fault_is_logged_once_and_always_counted(rank, caplog):
    server = Server(rank)
    server.start(0, 8)
    server.fault(2, 0)
    monitor = Monitor(server.drafter, LOG)
    for slot, position in [(0, 8), (0, 20), (0, 21), (1, 0), (0, 22)]:
        server.fault(slot, position)
        monitor.check()
    assert monitor.faults() == {"NO_ROOM": 1, "NO_CONTEXT": 3}
    assert [message.split()[6] for message in caplog.messages] == ["NO_CONTEXT,", "NO_ROOM,"]


def test_a_verifiers_faults_are_counted_apart(rank, caplog):
    monitor = Monitor(Server(rank).drafter, LOG)
    for _ in range(2):
        monitor.count_verdicts([0, DraftFault.LOGITS.value, 0])
    assert monitor.faults() == {"VERIFY_LOGITS": 2}
    (message,) = caplog.messages
    assert "the target's logits" in message


@pytest.mark.parametrize("wanted", [[0, 2, 3], [3, 0, 2], [2, 2, 0]])
def test_taps_come_in_the_drafters_order(wanted):
    taps = Taps(wanted)
    returned = [torch.full((5, 4), layer) for layer in taps.layers]
    for parts in (taps.from_list(returned), taps.from_columns(torch.cat(returned, dim=1))):
        assert torch.cat(parts, dim=1)[0, ::4].tolist() == wanted


def test_options_that_are_not_json_are_named():
    with pytest.raises(Error, match=r"draftgraph's options are not JSON .*taps=1"):
        Choice(str(TINY_DRAFTER), str(TINY_TARGET), 0, False, "taps=1").describe()


def test_an_accepted_length_near_one_is_logged_once(rank, caplog):
    monitor = Monitor(Server(rank).drafter, LOG)
    monitor.observe([1] * 100)
    monitor.observe([3] * 100)
    assert not caplog.messages
    for _ in range(3):
        monitor.observe([1] * 190 + [2] * 10)
    (message,) = caplog.messages
    assert "the accepted length is 1.05" in message


def test_a_stall_raises(virtual_devices):
    def task(rank):
        server = Server(rank)
        monitor = Monitor(server.drafter, LOG)
        server.drafter.add(0)
        if rank.index == 0:
            server.insert(0, 0, 8)
            with pytest.raises(Error, match="rank 1"):
                monitor.check()
        rank.reset()
        monitor.check()

    virtual_devices.group([0, 1], deadlines=Deadlines(device=1)).run(task)
    assert all("nothing can run" in finding for finding in virtual_devices.take_findings())


class Table(torch.nn.Module):
    """As both servers' VocabParallelEmbedding, on one rank."""

    org_vocab_size = padded_org_vocab_end_index = VOCABULARY
    padded_org_vocab_start_index = 0
    shard_indices = property(lambda self: self)

    def __init__(self, **tensors):
        super().__init__()
        for name, tensor in tensors.items():
            setattr(self, name, torch.nn.Parameter(tensor, requires_grad=False))


@pytest.mark.parametrize(
    ("head", "is_lent"),
    [
        ({"weight": torch.ones(VOCABULARY, 192).half()}, True),
        ({"weight": torch.ones(VOCABULARY, 192).to(torch.float8_e4m3fn)}, False),
        ({"weight": torch.ones(VOCABULARY, 192).half(), "bias": torch.ones(VOCABULARY)}, False),
        ({"qweight": torch.ones(192, VOCABULARY // 8).int()}, False),
    ],
)
def test_only_plain_tables_are_lent(head, is_lent):
    embedding = Table(weight=torch.ones(VOCABULARY, 192).half())
    model = torch.nn.ModuleDict({"embed_tokens": embedding, "lm_head": Table(**head)})
    spec = Choice(str(TINY_DRAFTER), str(TINY_TARGET), 0, False, "{}").describe()
    lent = Target(model, torch.device("cpu"), torch.float16).lend(spec)
    assert lent["embedding"].dtype == torch.bfloat16
    assert ("lm_head" in lent) == is_lent
