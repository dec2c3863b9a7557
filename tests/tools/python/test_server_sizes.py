"""Thousands of slots, and batches that run in several slices."""

import pytest
import torch

from draftgraph import TINY_DRAFTER, TINY_TARGET, Batch, Drafter, Error, Proposal, Verifier
from saved_models import DRAFTERS

BATCH = 300
METHODS = DRAFTERS | {"model": TINY_TARGET, "ngram": "ngram"}


def read(outputs, *names):
    arrays = (getattr(outputs, name) for name in names)
    return [torch.from_dlpack(array).clone() for array in arrays if array is not None]


@pytest.mark.parametrize(
    ("method", "distribution"),
    [*((method, "dense") for method in METHODS), ("dspark", "top32"), ("eagle3", "none")],
)
def test_a_batch_of_300_drafts_as_lone_requests_do(rank, device, method, distribution):
    dtype = torch.float32 if rank.is_virtual else torch.float16
    sizes = {"slots": 4096, "max_batch": BATCH, "max_context": 32, "kv_tokens": 32 * BATCH}
    drafter = Drafter(
        rank, METHODS[method], target=TINY_TARGET, dtype=dtype, distribution=distribution, **sizes
    )
    before = rank.device_bytes
    torch.manual_seed(0)
    slots = torch.randperm(4096)[:BATCH].to(device)
    lengths = torch.randint(1, 9, (BATCH,)).to(device)
    tokens = torch.randint(40, (BATCH, 9)).to(device)
    width = len(drafter.spec.taps) * drafter.spec.hidden_size
    taps = torch.randn(BATCH * 8, width).to(device, dtype) if width else None
    for slot in slots.tolist():
        drafter.add(slot)
    drafter.insert(taps, slots, slots * 0, counts=lengths, tokens=tokens[:, :8].flatten())
    columns = slots, lengths, tokens[:, 8], (slots % 2).float(), slots
    names = "faults", "tokens", "confidences", "probabilities", "top_ids"
    drafter.draft(Batch(*columns))
    together = read(drafter.outputs, *names)
    assert not together[0].any()
    same = 0
    for place in range(BATCH):
        drafter.draft(Batch(*(column[place : place + 1] for column in columns)))
        same += torch.from_dlpack(drafter.outputs.tokens)[0].equal(together[1][place])
        if rank.is_virtual and place % 23 == 0:
            for lone, batched in zip(read(drafter.outputs, *names), together, strict=True):
                assert lone[0].equal(batched[place])
    # On a GPU the batch's size picks the kernels, so a near-tie can fall differently.
    assert same >= (BATCH if rank.is_virtual else 0.93 * BATCH)
    assert rank.device_bytes == before


def test_a_batch_of_300_is_verified_as_lone_requests_are(rank, device):
    vocabulary, drafts = 50, 7
    verifier = Verifier(rank, vocabulary, drafts, max_batch=BATCH)
    torch.manual_seed(0)
    logits = torch.randn(BATCH, drafts + 1, vocabulary)
    q = (logits[:, :-1] + 0.3 * torch.randn(BATCH, drafts, vocabulary)).softmax(-1)
    tokens = torch.multinomial(q.flatten(0, 1), 1).view(BATCH, drafts).int()
    history, slots = torch.randint(vocabulary, (BATCH, 6)), torch.randperm(BATCH)
    columns = {
        "slots": slots,
        "positions": torch.full((BATCH,), 5),
        "anchors": history[slots, 5],
        "temperatures": torch.rand(BATCH) + 0.5,
        "seeds": torch.arange(BATCH),
        "top_k": torch.randint(3, (BATCH,)) * 20,
        "top_p": 1 - torch.rand(BATCH) / 8,
        "rounds": torch.randint(9, (BATCH,)),
        "repetition_penalties": torch.rand(BATCH) + 1,
        "presence_penalties": torch.rand(BATCH),
        "frequency_penalties": torch.rand(BATCH),
        "prompt_lengths": torch.randint(6, (BATCH,)),
    }

    def verify(part):
        given = {name: column[part].to(device) for name, column in columns.items()}
        proposal = Proposal(tokens[part].to(device), q[part].to(device))
        verifier.verify(
            Batch(**given, history=history.to(device)), logits[part].to(device), proposal
        )
        return read(verifier.outputs, "faults", "counts", "tokens", "next_tokens")

    together = verify(slice(None))
    assert not together[0].any()
    assert len(together[1].unique()) > 4
    for place in range(BATCH):
        for lone, batched in zip(verify(slice(place, place + 1)), together, strict=True):
            assert lone[0].equal(batched[place])


def test_memory_follows_the_largest_batch_and_not_the_slots(virtual_devices):
    def size(**options):
        rank = virtual_devices.group([0]).ranks[0]
        drafter = Drafter(rank, TINY_DRAFTER, page_tokens=1, **options)
        return drafter.rank.device_bytes

    assert size(slots=4096, max_batch=8) - size(slots=8) < 32 * 4096
    # Without q only the small outputs grow, once the batch takes several slices.
    assert size(slots=1024, distribution="none") - size(slots=256, distribution="none") < 1 << 18


def test_with_no_q_every_draft_is_the_likeliest(rank, device):
    drafters = [Drafter(rank, TINY_DRAFTER, distribution=name) for name in ("dense", "none")]
    zero, eight = torch.tensor([[0], [8]], device=device)
    taps = torch.randn(8, 576, device=device).bfloat16()
    for drafter, temperature in zip(drafters, (0.0, 5.0), strict=True):
        drafter.add(0)
        drafter.insert(taps, zero, zero)
        drafter.draft(Batch(zero, eight, eight, torch.tensor([temperature], device=device), zero))
    greedy, hot = (read(drafter.outputs, "tokens")[0][0] for drafter in drafters)
    assert hot.equal(greedy)
    assert drafters[1].outputs.probabilities is None


def test_sizes_past_the_limits_are_refused(rank, device):
    with pytest.raises(Error, match=r"slots.*4096"):
        Drafter(rank, TINY_DRAFTER, slots=4097)
    with pytest.raises(Error, match=r"max_batch.*1024"):
        Drafter(rank, TINY_DRAFTER, max_batch=1025)
    three = torch.arange(3, device=device)
    with pytest.raises(Error, match="the batch must be from 1 to 2, not 3"):
        Drafter(rank, TINY_DRAFTER, max_batch=2).draft(Batch(three, three, three))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"distribution": "none"}, "distribution none"),
        ({"distribution": "top32"}, "distribution top32"),
        ({"max_batch": 3}, "batches of 3"),
    ],
)
def test_ranks_that_size_their_outputs_differently_are_refused(virtual_devices, options, named):
    with pytest.raises(Error, match=named):
        virtual_devices.group([0, 1]).run(
            lambda rank: Drafter(rank, TINY_DRAFTER, **(options if rank.index == 1 else {}))
        )
