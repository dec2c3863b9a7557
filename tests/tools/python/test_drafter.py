"""Slots, inserts, outputs and borrowed weights, through the Python interface."""

import pytest
import torch
from safetensors.torch import load_file

from draftgraph import (
    PADDING_SLOT,
    TINY_DRAFTER,
    TINY_TARGET,
    Batch,
    Drafter,
    DraftFault,
    Error,
    Verifier,
)
from embedding_support import DRAFTS, VOCABULARY, Server


def assert_close(drafted, expected):
    """For passes of other sizes, which sum in another order."""
    assert drafted[0][0] == pytest.approx(expected[0][0], abs=0.02)
    assert drafted[1][0] == expected[1][0]


def test_describe_reads_no_weights_and_tells_the_taps():
    spec = Drafter.describe(TINY_DRAFTER)
    assert (spec.hidden_size, spec.vocabulary, spec.drafts) == (192, VOCABULARY, DRAFTS)
    assert len(spec.taps) == 3


def test_prefill_in_chunks_or_past_one_pass_drafts_the_same(rank):
    server = Server(rank, max_insert_rows=16)
    server.start(0, 50)
    server.start(1, 7)
    for start, end in (7, 8), (8, 40), (40, 50):
        server.insert(1, start, end)
    assert_close(server.draft(1, 50), server.draft(0, 50))


def test_one_insert_takes_requests_of_different_lengths(rank):
    server = Server(rank)
    server.drafter.add(0)
    server.start(1, 5)
    taps = torch.cat([server.taps[:9], server.taps[:2], server.taps[5:30]])
    slots, starts = server.ints(0, PADDING_SLOT, 1), server.ints(0, 0, 5)
    server.drafter.insert(taps, slots, starts, offsets=server.ints(0, 9, 11, 36))
    server.start(2, 30)
    assert_close(server.draft(1, 30), server.draft(2, 30))
    assert_close(server.draft(0, 9), server.draft(2, 9))


def test_counts_are_read_on_the_device_when_the_graph_runs(rank):
    server = Server(rank)
    server.start(0, 8)
    slot, position, counts = server.ints(0), server.ints(8), server.ints(0)
    taps = server.taps[8:16]
    server.drafter.capture(
        "insert", [1], lambda: server.drafter.insert(taps, slot, position, counts=counts)
    )
    for count in 5, 2:
        counts.fill_(count)
        server.drafter.replay("insert", [1])
        assert server.fault(0, 9 + count) is DraftFault.NO_CONTEXT
        assert server.fault(0, 8 + count) is DraftFault.NONE


def test_drafting_over_context_that_was_never_inserted_is_flagged(rank):
    server = Server(rank)
    server.start(0, 10)
    server.insert(0, 11, 20)  # leaves a gap
    assert server.fault(0, 20) is DraftFault.NO_CONTEXT
    expected = server.draft(0, 10)
    server.drafter.truncate(0, 6)
    assert server.fault(0, 10) is DraftFault.NO_CONTEXT
    server.insert(0, 6, 10)
    assert_close(server.draft(0, 10), expected)
    server.drafter.release(0)
    assert server.fault(0, 10) is DraftFault.NO_ROOM
    server.drafter.add(0)
    assert server.fault(0, 10) is DraftFault.NO_CONTEXT


def test_a_slot_that_comes_twice_is_drafted_once(rank):
    server = Server(rank)
    server.start(0, 10)
    server.drafter.draft(Batch(server.ints(0, 0, PADDING_SLOT), *[server.ints(10, 10, 10)] * 2))
    assert server.output("faults").tolist() == [0, DraftFault.NO_ROOM, 0]


@pytest.mark.parametrize("distribution", ["dense", "top32"])
def test_each_row_has_its_own_temperature_and_seed_wherever_it_is(rank, distribution):
    server = Server(rank, distribution=distribution)
    for slot in range(3):
        server.start(slot, 10)
    tokens, q = server.output("tokens"), server.output("probabilities")

    def draft(temperatures, seeds):
        place = server.ints(0, 1, 2), server.ints(10, 10, 10), server.ints(42, 42, 42)
        heat = torch.tensor(temperatures, device=server.device)
        server.drafter.draft(Batch(*place, heat, server.ints(*seeds)))
        return tokens.tolist()

    greedy, one, other = draft([0.0, 2, 2], [1, 1, 2**40 + 1])
    assert len({tuple(each) for each in (greedy, one, other)}) == 3
    assert draft([2.0, 0, 2], [2**40 + 1, 9, 1]) == [other, greedy, one]
    assert q.shape == (3, DRAFTS, 32 if distribution == "top32" else VOCABULARY)
    assert q[0].sum(-1).tolist() == pytest.approx([1] * DRAFTS, abs=1e-3)
    assert server.output("status").tolist() == [0]
    for name in "tokens", "confidences", "probabilities", "faults":
        assert server.output(name).is_contiguous()  # or a broadcast of it would scramble it


def test_an_infinite_temperature_draws_evenly(rank):
    server = Server(rank)
    server.start(0, 10)
    hot = {"temperatures": server.ints(torch.inf), "seeds": server.ints(3)}
    server.drafter.draft(server.batch(0, 10)._replace(**hot))
    assert (server.output("probabilities")[0] * VOCABULARY - 1).abs().max() < 1e-3


def test_the_verifier_keeps_all_drafts_when_the_target_agrees_with_q(rank):
    server = Server(rank)
    verifier = Verifier(rank, VOCABULARY, DRAFTS)
    server.start(0, 10)
    batch = server.batch(0, 10)._replace(temperatures=server.ints(1).float(), seeds=server.ints(3))
    server.drafter.draft(batch)
    logits = server.output("probabilities")[0].log()
    verifier.verify(batch, torch.cat([logits, logits[:1]]), server.drafter.outputs.proposal)
    assert torch.from_dlpack(verifier.outputs.tokens)[0, :DRAFTS].tolist() == server.results()[1]


def test_numpy_arrays_serve_on_a_virtual_device(virtual_devices):
    server = Server(virtual_devices.group([0]).ranks[0], dtype=torch.float32)
    server.drafter.add(0)
    server.drafter.insert(server.taps[:9].numpy(), *[server.ints(0).numpy()] * 2)
    server.start(1, 9)
    assert server.draft(0, 9) == server.draft(1, 9)


def test_outputs_outlive_their_drafter(rank):
    server = Server(rank)
    server.start(0, 10)
    expected = server.draft(0, 10)[1]
    tokens = server.output("tokens")
    del server
    Server(rank)
    assert tokens[0].tolist() == expected


def padded_embedding(device):
    """The padding is NaN, so it must never be read."""
    weights = {}
    for file in TINY_TARGET.glob("*.safetensors"):
        weights |= load_file(file)
    padding = torch.full((128, 192), torch.nan, dtype=torch.bfloat16)
    embedding = weights["model.embed_tokens.weight"]
    both = embedding, weights.get("lm_head.weight", embedding)
    return [torch.cat([each.bfloat16(), padding]).to(device) for each in both]


def test_borrowed_weights_save_memory_and_change_nothing(rank, device):
    before = rank.device_bytes
    own = Server(rank)
    own_bytes = rank.device_bytes - before
    embedding, lm_head = padded_embedding(device)
    borrowing = Server(rank, embedding=embedding, lm_head=lm_head)
    borrowing_bytes = rank.device_bytes - before - own_bytes
    assert own_bytes - borrowing_bytes >= 2 * VOCABULARY * 192
    del embedding, lm_head
    for server in own, borrowing:
        server.start(0, 20)
    assert borrowing.draft(0, 20) == own.draft(0, 20)
    assert rank.device_bytes == before + own_bytes + borrowing_bytes


def test_ranks_borrow_their_shards_of_a_padded_vocabulary(virtual_devices):
    def draft(rank, borrows):
        options = {"dtype": torch.float32}
        if borrows:
            shard = range(1088 * rank.index, 1088 * (rank.index + 1))
            mine = (each[shard.start : shard.stop].float() for each in padded_embedding("cpu"))
            options |= {"embedding": next(mine), "lm_head": next(mine), "vocabulary_shard": shard}
        server = Server(rank, **options)
        server.start(0, 20)
        outputs = server.drafter.outputs
        return server.draft(0, 20)[1], outputs.first_token, outputs.probabilities.shape[2]

    tokens, _, _ = draft(virtual_devices.group([0]).ranks[0], borrows=False)
    drafted = virtual_devices.group([0, 1]).run(lambda rank: draft(rank, borrows=True))
    assert drafted == [(tokens, 0, 1088), (tokens, 1088, VOCABULARY - 1088)]


def test_a_borrowed_head_that_lacks_tokens_is_refused(rank, device):
    with pytest.raises(Error, match="lm_head has a shape with 2000 tokens"):
        Server(rank, lm_head=padded_embedding(device)[1][:2000])
