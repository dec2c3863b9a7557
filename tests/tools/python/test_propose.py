"""A server's step as it is: taps as a list, flat rows, values by slot, and q as logits."""

import json
import shutil

import pytest
import torch

from draftgraph import (
    TINY_DRAFTER,
    TINY_TARGET,
    Batch,
    CaptureContext,
    Drafter,
    DraftFault,
    Error,
    RankGroup,
    TargetStep,
)
from saved_models import DRAFTERS

METHODS = DRAFTERS | {"model": TINY_TARGET, "ngram": "ngram"}
SLOTS = 132
VOCABULARY = 2048


class Server:
    """Every slot has a text of its own, with random taps."""

    def __init__(self, rank, method="dspark", **options):
        self.device = "cpu" if rank.is_virtual else "cuda"
        options = {"target": TINY_TARGET, "slots": SLOTS, "max_context": 64} | options
        self.drafter = Drafter(rank, METHODS.get(method, method), **options)
        spec, generator = self.drafter.spec, torch.Generator().manual_seed(0)
        self.width = spec.drafts + 1
        self.text = torch.randint(20, (SLOTS, 65), generator=generator).to(self.device)
        shape = len(spec.taps), SLOTS, 64, spec.hidden_size
        # These are exact in every type.
        self.taps = (torch.randint(-8, 9, shape, generator=generator) / 4).to(self.device)
        self.temperatures = self.tensor(*[0.0, 0.7, 1.0, 1.3] * (SLOTS // 4))
        self.seeds = torch.arange(SLOTS, device=self.device)

    def tensor(self, *values):
        return torch.tensor(values, device=self.device)

    def output(self, name, count):
        return torch.from_dlpack(getattr(self.drafter.outputs, name))[:count].clone()

    def restart(self):
        for slot in range(SLOTS):
            self.drafter.release(slot)
            self.drafter.add(slot)

    def step(self, runs, dtype=torch.bfloat16, **changes):
        """A run is a slot, its first position, its rows and how many of those are rejected."""
        slots, starts, counts, rejected = (self.tensor(*one) for one in zip(*runs, strict=True))
        owners = slots.repeat_interleave(counts)
        positions = torch.cat([torch.arange(run[1], run[1] + run[2]) for run in runs])
        positions = positions.to(self.device)
        anchors = torch.zeros_like(self.seeds)
        anchors[slots] = self.text[slots, starts + counts - rejected]
        padded = torch.nn.functional.pad(self.taps[:, owners, positions], (0, 0, 0, 3), value=1e4)
        return TargetStep(
            list(padded.to(dtype)),
            self.text[owners, positions],
            positions,
            slots,
            torch.cat([self.tensor(0), counts.cumsum(0)]).int(),
            anchors,
            rejected,
            temperatures=self.temperatures,
            seeds=self.seeds,
        )._replace(**changes)

    def propose(self, runs, **changes):
        self.drafter.propose(self.step(runs, **changes))
        return self.output("checked_tokens", len(runs))

    def insert_and_draft(self, runs):
        """The same, by the calls that it stands for."""
        step = self.step(runs)
        slots, starts = step.slots, step.positions[step.offsets[:-1]]
        counts = step.offsets.diff() - step.rejected
        taps = torch.cat(step.taps, -1)[: len(step.tokens)] if step.taps else None
        offsets = None if len({run[2] for run in runs}) == 1 else step.offsets
        self.drafter.insert(taps, slots, starts, counts=counts, offsets=offsets, tokens=step.tokens)
        settings = step.anchors[slots], self.temperatures[slots], self.seeds[slots]
        self.drafter.draft(Batch(slots, starts + counts, *settings))
        assert not self.output("faults", len(runs)).any()
        return self.output("tokens", len(runs)).long()


def agree(one, other, rank):
    """A GPU adds up in another order for another number of rows, which can turn a near tie."""
    return one.equal(other) if rank.is_virtual else (one == other)[:, 0].float().mean() >= 0.9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("requests", [1, 3, 33])
def test_a_proposal_is_an_insert_and_a_draft_with_graphs_and_without(rank, method, requests):
    server = Server(rank, method)
    slots = [(7 * index + 5) % SLOTS for index in range(requests)]
    prompts = [(slot, 0, 3 + slot % 9, 0) for slot in slots]
    rounds = [(slot, 3 + slot % 9, server.width, slot % server.width) for slot in reversed(slots)]
    server.restart()
    expected = [server.insert_and_draft(runs) for runs in (prompts, rounds)]
    for has_graphs in (False, True):
        if has_graphs:
            server.drafter.capture_proposals()
        held = rank.device_bytes
        server.restart()
        assert agree(server.propose(prompts), expected[0], rank)
        assert agree(server.propose(rounds, is_decode=True), expected[1], rank)
        assert rank.device_bytes == held


@pytest.mark.parametrize("requests", [33, 127, 128, 129])
def test_a_decode_step_drafts_for_no_padding(rank, requests):
    server = Server(rank)
    server.drafter.capture_proposals()
    runs = [(slot, 0, 1 + slot % 2, 0) for slot in range(SLOTS)]
    server.restart()
    expected = server.propose(runs)
    server.restart()
    assert agree(server.propose(runs[:requests], is_decode=True), expected[:requests], rank)
    assert server.output("checked_tokens", SLOTS)[requests:].equal(expected[requests:])


@pytest.mark.parametrize(("requests", "graphs"), [(1, 1), (128, 1), (129, 0)])
def test_a_decode_step_is_one_launch_and_one_graph_up_to_128(virtual_devices, requests, graphs):
    server = Server(virtual_devices.group([0]).ranks[0])
    server.drafter.capture_proposals()
    server.restart()
    virtual_devices.clear()
    server.propose([(slot, 0, 1, 0) for slot in range(requests)], is_decode=True)
    assert len(virtual_devices.calls("launch_graph")) == graphs
    assert (len(virtual_devices.launches()) == 1) == bool(graphs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_taps_may_have_another_type_and_lie_side_by_side(rank, dtype):
    server = Server(rank)
    server.drafter.capture_proposals()
    runs = [(2, 0, 8, 1), (0, 0, 5, 0)]
    for is_decode in (False, True):
        server.restart()
        server.propose(runs, is_decode=is_decode)
        expected = server.output("confidences", 2)
        apart = server.step(runs, dtype).taps
        for taps in (apart, torch.cat(apart, -1), torch.cat(apart, -1).bfloat16()):
            server.restart()
            server.propose(runs, taps=taps, is_decode=is_decode)
            assert server.output("confidences", 2).equal(expected)


def test_an_insert_takes_a_list_of_taps_in_several_passes(rank):
    server = Server(rank, max_insert_rows=16)
    zero, results = server.tensor(0), []
    apart = list(server.taps[:, 0, :40].half())
    joined = torch.cat(apart, -1).bfloat16()
    unaligned = torch.cat([joined[:, :1], joined], -1)[:, 1:]
    for taps in (joined, apart, unaligned):
        server.restart()
        server.drafter.insert(taps, zero, zero)
        server.drafter.draft(Batch(zero, zero + 40, zero))
        results.append(server.output("confidences", 1))
    assert all(result.equal(results[0]) for result in results)


@pytest.mark.parametrize("is_decode", [False, True])
def test_a_request_that_cannot_draft_gets_none_and_only_faults_are_counted(rank, is_decode):
    server = Server(rank, max_context=16)
    server.drafter.capture_proposals()
    server.restart()
    server.propose([(1, 0, 6, 0)])
    server.drafter.release(4)
    server.taps[:, 3] = torch.nan
    runs = [(0, 0, 4, 0), (1, 6, 3, 0), (2, 5, 2, 0), (3, 0, 4, 0), (4, 0, 4, 0), (5, 0, 8, 0)]
    drafts = server.propose(runs, sampled=server.tensor(0, 1, 1, 1, 1, 1), is_decode=is_decode)
    assert (drafts[:5] == -1).all()  # the first has no anchor, and the second no room
    assert (drafts[5] >= 0).all()
    faults = [DraftFault.NO_CONTEXT, DraftFault.LOGITS, DraftFault.NO_ROOM]
    assert server.output("faults", 6).tolist() == [0, 0, *faults, 0]
    counts = server.output("fault_counts", None).tolist()
    assert counts == [int(fault in faults) for fault in DraftFault]
    assert (server.propose([(0, 4, 2, 0)]) >= 0).all()  # its rows went in all the same


@pytest.mark.parametrize("is_decode", [False, True])
@pytest.mark.parametrize(
    ("name", "values"),
    [("offsets", (0, 4, 99)), ("offsets", (0, 4, 2)), ("rejected", (0, 5)), ("rejected", (0, -1))],
)
def test_impossible_rows_are_a_fault_of_their_request_alone(rank, is_decode, name, values):
    server = Server(rank)
    server.drafter.capture_proposals()
    server.restart()
    changes = {name: server.tensor(*values), "is_decode": is_decode}
    drafts = server.propose([(0, 0, 4, 0), (1, 0, 4, 0)], **changes)
    assert server.output("faults", 2).tolist() == [0, DraftFault.NO_ROOM]
    assert (drafts >= 0).all(1).tolist() == [True, False]


@pytest.mark.parametrize("method", ["dspark", "dflash", "eagle3"])
@pytest.mark.parametrize(("form", "ranks"), [("dense", 1), ("top32", 1), ("top32", 2), ("none", 1)])
def test_logits_by_slot_are_the_q_that_was_drawn_from(device, method, form, ranks):
    def check(rank):
        with torch.cuda.stream(None if rank.is_virtual else torch.cuda.Stream()):
            plain = Server(rank, method, distribution=form)
            shape = SLOTS, plain.width - 1, VOCABULARY + 1  # so that its rows are not aligned
            whole = torch.full(shape, 5.0, device=device)
            server = Server(rank, method, distribution=form, logits=whole[..., :VOCABULARY])
            runs, slots = [(6, 0, 9, 0), (4, 0, 3, 0), (1, 0, 7, 0)], [6, 4, 1]
            for one in (plain, server):
                one.restart()
            steps = [one.step(runs) for one in (plain, server)]
            rank.barrier()
            for one, step in zip((plain, server), steps, strict=True):
                one.drafter.propose(step)
            rank.synchronize()
            rank.barrier()
            drafts = server.output("checked_tokens", 3)
            assert drafts.equal(plain.output("checked_tokens", 3))
            q = torch.nn.functional.one_hot(drafts, VOCABULARY).float()
            if form == "dense":
                assert server.drafter.outputs.probabilities is None
                q = plain.output("probabilities", 3)
            elif form == "top32":
                ids, values = plain.output("top_ids", 3).long(), plain.output("probabilities", 3)
                q = torch.zeros_like(q).scatter_add(2, ids.clamp(min=0), values)
            scale = server.temperatures[slots].clamp(min=0.01)[:, None, None]
            found = (whole[slots, :, :VOCABULARY] / scale).softmax(-1)
            torch.testing.assert_close(found, q, atol=1e-5, rtol=1e-4)
            whole[slots, :, :VOCABULARY] = 5
            assert (whole == 5).all()

    RankGroup([0] * ranks, virtual=device == "cpu").run(check)


@pytest.mark.parametrize("is_decode", [False, True])
def test_a_real_filler_is_certain_in_the_logits(rank, device, is_decode):
    logits = torch.zeros(SLOTS, 7, VOCABULARY, device=device)
    server = Server(rank, max_context=16, logits=logits, filler_token=9)
    server.drafter.capture_proposals()
    server.restart()
    server.propose([(1, 0, 6, 0)])
    server.taps[:, 3] = torch.nan
    runs = [(1, 6, 3, 0), (2, 5, 2, 0), (3, 0, 4, 0), (5, 0, 8, 0)]
    drafts = server.propose(runs, is_decode=is_decode)
    assert (drafts == 9).all(1).tolist() == [True, True, True, False]
    assert (logits[1:4].softmax(-1)[..., 9] == 1).all()
    assert logits[5].isfinite().all()
    assert not logits[[0, 4, 6]].any()


def test_graphs_follow_pages_that_are_attached_again_at_another_size(rank):
    server = Server(rank, page_tokens=16)
    runs, results = [(1, 0, 8, 2), (0, 0, 8, 0)], []
    for size in (16, 5, 48):
        for slot in range(SLOTS if results else 0):
            server.drafter.release(slot)
        pools = [
            server.taps.new_zeros(SLOTS * 4, 2, size, layer.kv_heads, layer.head_size).bfloat16()
            for layer in server.drafter.page_layers
        ]
        table = torch.arange(SLOTS * 4, dtype=torch.int32, device=server.device).view(SLOTS, 4)
        server.drafter.attach_pages(pools, table, page_tokens=size)
        for _ in range(2):  # with the last pages' graphs dropped, and then with its own
            server.restart()
            server.propose(runs, is_decode=True)
            results.append(server.output("confidences", 2))
            server.drafter.capture_proposals()
    for result in results:
        torch.testing.assert_close(result, results[0], atol=0.02, rtol=0)
    assert not server.output("fault_counts", None).any()


def test_a_proposal_can_be_part_of_the_callers_graph(rank):
    server = Server(rank)
    server.drafter.capture_proposals()
    server.restart()
    runs = [(3, 0, 8, 2)]
    expected, step = server.propose(runs), server.step(runs, is_decode=True)
    graph = CaptureContext(rank).capture(lambda: server.drafter.propose(step))
    server.restart()
    assert not server.propose([(0, 0, 5, 0)]).equal(expected)
    graph.replay()
    assert server.output("checked_tokens", 1).equal(expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("taps", lambda taps: taps[:2], "taps has 2 matrices, but the drafter reads 3"),
        ("taps", lambda taps: [*taps[:2], taps[2].half()], r"taps\[2\] has type fp16"),
        ("taps", lambda taps: [tap[:3] for tap in taps], "should have at least 4 rows"),
        ("taps", lambda taps: None, "taps is missing"),
        ("anchors", lambda anchors: anchors[:1], r"anchors has shape \[1, 1\].*\[132, 1\]"),
        ("offsets", lambda offsets: offsets[:1], r"offsets has shape \[1, 1\].*\[2, 1\]"),
        ("seeds", lambda seeds: None, "seeds is missing"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_by_name(rank, name, change, message):
    server = Server(rank)
    step = server.step([(0, 0, 4, 0)])
    with pytest.raises(Error, match=message):
        server.drafter.propose(step._replace(**{name: change(getattr(step, name))}))


def test_logits_are_refused_where_they_could_not_be_filled(virtual_devices):
    logits = torch.zeros(SLOTS, 7, VOCABULARY)
    with pytest.raises(Error, match="set distribution to top32"):
        RankGroup([0, 1], virtual=True).run(lambda rank: Server(rank, logits=logits))
    with pytest.raises(Error, match="logits has type bf16"):
        Server(virtual_devices.group([0]).ranks[0], logits=logits.bfloat16())


@pytest.mark.parametrize("source", [TINY_DRAFTER, DRAFTERS["dflash"], DRAFTERS["eagle3"]])
def test_random_weights_need_only_a_config(rank, tmp_path, source):
    shutil.copy(source / "config.json", tmp_path)
    server = Server(rank, tmp_path, random_weights=True)
    assert server.drafter.spec == Drafter.describe(source, target=TINY_TARGET)
    server.restart()
    drafts = server.propose([(0, 0, 9, 0), (1, 0, 4, 0)])
    assert drafts.min() >= 0
    assert drafts.max() < json.loads((source / "config.json").read_text())["vocab_size"]
    with pytest.raises(Error, match="safetensors"):
        Server(rank, tmp_path)
