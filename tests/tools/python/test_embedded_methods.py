"""Every method of drafting, through the calls that a server makes."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import draftgraph.torch
from draftgraph import TINY_TARGET, Batch, Drafter, DraftFault, Error
from saved_models import DRAFTERS, expected_of

METHODS = DRAFTERS | {"model": TINY_TARGET, "ngram": "ngram"}


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32).requires_grad_(
        False
    )


class Server:
    """Its one text is a reference prompt and its output."""

    def __init__(self, rank, model, method, **options):
        self.device, dtype = ("cpu", torch.float32) if rank.is_virtual else ("cuda", torch.float16)
        options = {"target": TINY_TARGET, "slots": 3, "max_context": 320, "dtype": dtype} | options
        self.drafter = Drafter(rank, METHODS[method], **options)
        self.prompt = expected_of(method if method in DRAFTERS else "dspark")["prompts"][-1]
        text = torch.tensor(self.prompt["prompt_ids"] + self.prompt["output_ids"])
        hidden = model(text[None], output_hidden_states=True).hidden_states
        taps = [hidden[tap + 1][0] for tap in self.drafter.spec.taps]
        self.taps = torch.cat(taps, -1).to(self.device, dtype) if taps else None
        self.text = text.to(self.device)

    def ints(self, *values):
        return torch.tensor(values, device=self.device)

    def insert(self, rows, slots, starts, **more):
        taps = None if self.taps is None else self.taps[rows]
        self.drafter.insert(
            taps, self.ints(*slots), self.ints(*starts), tokens=self.text[rows], **more
        )

    def output(self, name):
        return torch.from_dlpack(getattr(self.drafter.outputs, name))

    def fault(self, slot, position, **more):
        self.drafter.draft(
            Batch(self.ints(slot), self.ints(position), self.text[position, None], **more)
        )
        return DraftFault(int(self.output("faults")[0]))

    def draft(self, slot, position, **more):
        assert self.fault(slot, position, **more) is DraftFault.NONE
        return self.output("tokens")[0].tolist()

    def first_q(self, slot, position):
        self.draft(slot, position, temperatures=self.ints(1.0), seeds=self.ints(0))
        return self.output("probabilities")[0, 0].clone()


@pytest.mark.parametrize("method", ["dflash", "eagle3"])
def test_lent_matrices_give_the_references_drafts(rank, device, model, method):
    table = model.lm_head.weight.to(device, torch.float32 if device == "cpu" else torch.float16)
    server = Server(rank, model, method, target=None, embedding=table, lm_head=table)
    server.drafter.add(0)
    server.insert(slice(None), [0], [0])
    for one in reversed(server.prompt["rounds"]):  # a draft forgets what lies past its anchor
        clear = next((i for i, margin in enumerate(one["draft_margins"]) if margin < 0.05), None)
        assert server.draft(0, one["position"])[:clear] == one["draft_ids"][:clear]


@pytest.mark.parametrize("method", METHODS)
def test_any_way_of_inserting_gives_the_same_q(rank, model, method):
    server = Server(rank, model, method, max_insert_rows=96)
    before = rank.device_bytes
    for slot in range(3):
        server.drafter.add(slot)
    server.insert(slice(0, 200), [0], [0])
    expected = server.first_q(0, 200)
    assert float(expected.sum()) == pytest.approx(1, abs=1e-3)
    # Ragged, and then in equal shares that the passes cut through, with some rows not kept.
    server.insert([*range(131), *range(140)], [1, 2], [0, 0], offsets=server.ints(0, 131, 271))
    server.insert(
        [*range(131, 201), *range(140, 210)], [1, 2], [131, 140], counts=server.ints(69, 60)
    )
    for slot in 1, 2:
        assert torch.allclose(
            server.first_q(slot, 200), expected, atol=1e-5 if rank.is_virtual else 0.02
        )
    assert server.fault(1, 201) is DraftFault.NO_CONTEXT
    assert rank.device_bytes == before


@pytest.mark.parametrize("method", METHODS)
def test_moved_pages_are_all_that_a_draft_needs(rank, model, method):
    server = Server(rank, model, method, page_tokens=32)
    dtype = torch.float32 if rank.is_virtual else torch.float16
    pages = torch.zeros(6, server.drafter.page_elements, dtype=dtype, device=server.device)
    table = torch.tensor([[0, 1, 2], [5, 3, 4], [-1] * 3], dtype=torch.int32, device=server.device)
    server.drafter.attach_pages(pages, table)
    server.drafter.add(0)
    server.insert(slice(0, 64), [0], [0])
    expected = server.draft(0, 64), server.first_q(0, 64)
    pages[[5, 3]] = pages[:2].clone()
    pages[:3] = 0
    server.drafter.add(1, cached=64)
    assert server.draft(1, 64) == expected[0]
    assert server.first_q(1, 64).equal(expected[1])


@pytest.mark.parametrize("method", METHODS)
def test_captured_calls_read_their_arguments_on_replay(rank, model, method):
    server = Server(rank, model, method)
    server.drafter.add(0)
    server.insert(slice(0, 40), [0], [0])
    expected = server.draft(0, 40), server.draft(0, 30)
    slot = server.ints(0)

    def step(position, anchor):
        server.drafter.draft(Batch(slot, position, anchor))
        return server.output("tokens")[0] + 0

    server.insert(slice(0, 40), [0], [0])
    graphed = draftgraph.torch.capture(rank, step, (server.ints(40), server.text[40:41]))
    assert graphed(server.ints(40), server.text[40:41]).tolist() == expected[0]
    assert graphed(server.ints(30), server.text[30:31]).tolist() == expected[1]


@pytest.mark.parametrize("method", ["eagle3", "model", "ngram"])
def test_tokens_are_needed_and_checked(rank, model, method):
    server = Server(rank, model, method)
    server.drafter.add(0)
    with pytest.raises(Error, match="tokens is missing"):
        server.drafter.insert(server.taps, server.ints(0), server.ints(0))
    server.text[3] = 2048
    server.insert(slice(0, 8), [0], [0], counts=server.ints(3))
    assert server.fault(0, 2) is DraftFault.NONE
    server.insert(slice(0, 8), [0], [0])
    assert server.fault(0, 8) is DraftFault.NO_ROOM


@pytest.mark.parametrize("method", ["dflash", "eagle3", "ngram"])
def test_drafter_that_needs_its_target_says_so(rank, method):
    with pytest.raises(Error, match="give it `target`"):
        Drafter(rank, METHODS[method])
