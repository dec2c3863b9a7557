"""The verifier's min-p, bias, masks and log-probabilities, against plain PyTorch."""

import pytest
import torch

from draftgraph import Batch, DraftFault, Error, Proposal, RankGroup, Verifier

VOCABULARY = 77
REQUESTS = 300  # more than one slice
DRAFTS = 3


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def packed(allowed):
    """As grammar libraries give it."""
    bits = torch.nn.functional.pad(allowed, (0, -VOCABULARY % 32)).unflatten(-1, (-1, 32))
    return (bits.long() << torch.arange(32)).sum(-1).int()


@pytest.fixture(params=[1, 2], ids=["one rank", "two ranks"])
def verify(request, device):
    """Takes CPU tensors, and gives the first rank's outputs once it has compared the other's."""

    def call(logits, proposal=None, *, logprobs=None, joint_top_p=False, turns=1, **columns):
        def on_rank(rank):
            with torch.cuda.stream(None if rank.is_virtual else torch.cuda.Stream()):
                options = {"max_batch": REQUESTS, "joint_top_p": joint_top_p}
                verifier = Verifier(rank, VOCABULARY, DRAFTS, **options)
                index = torch.arange(len(logits), device=device)
                given = {name: value.to(device) for name, value in columns.items()}
                batch = Batch(index, index * 0, seeds=index, **given)
                drafts = proposal and Proposal(*(part.to(device) for part in proposal))
                values, results = logits.to(device), []
                views = {n: torch.from_dlpack(v) for n, v in vars(verifier.outputs).items()}
                for turn in range(turns):
                    turned = batch._replace(rounds=index * 0 + turn)
                    rank.barrier()
                    verifier.verify(turned, values, drafts, logprobs=logprobs)
                    rank.synchronize()
                    rank.barrier()
                    results.append({n: v[: len(logits)].cpu().clone() for n, v in views.items()})
                assert values.cpu().equal(logits)
                return {name: torch.cat([one[name] for one in results]) for name in views}

        first, *others = RankGroup([0] * request.param, virtual=device == "cpu").run(on_rank)
        assert all(other[name].equal(first[name]) for other in others for name in first)
        return first

    return call


def each(value):
    return torch.full((REQUESTS,), value)


def expect_drawn_from(tokens, p):
    counts, expected = torch.bincount(tokens, minlength=VOCABULARY), p * len(tokens)
    assert counts[p == 0].sum() == 0
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + 1).all()
    assert (counts[expected > 12] > 0).all()


def truncated(row, temperature, min_p, top_k, top_p, is_joint):
    whole = (row / temperature).softmax(-1)
    p, order = (whole * (whole >= min_p * whole.max())).sort(descending=True)
    p[top_k or VOCABULARY :] = 0
    p *= p.cumsum(0) - p < top_p * (1 if is_joint else p.sum())
    return torch.zeros_like(p).scatter(0, order, p / p.sum())


@pytest.mark.parametrize("is_joint", [False, True])
@pytest.mark.parametrize(
    ("min_p", "top_k", "top_p"), [(0.2, 0, 1.0), (1.0, 0, 1.0), (0.2, 30, 0.6), (0.0, 12, 0.5)]
)
def test_truncation_keeps_what_each_server_means(verify, is_joint, min_p, top_k, top_p):
    row = normal(VOCABULARY) * 0.8
    q = normal(VOCABULARY, seed=1).softmax(-1)
    generator = torch.Generator().manual_seed(2)
    drafts = torch.multinomial(q, REQUESTS, replacement=True, generator=generator)[:, None]
    settings = {"temperatures": each(0.9), "min_p": each(min_p), "joint_top_p": is_joint}
    settings |= {"top_k": each(top_k), "top_p": each(top_p)}
    p = truncated(row, 0.9, min_p, top_k, top_p, is_joint)
    logits = row.repeat(REQUESTS, 2, 1)
    expect_drawn_from(
        verify(logits, (drafts, q.repeat(REQUESTS, 1, 1)), **settings)["tokens"][:, 0], p
    )
    expect_drawn_from(verify(logits, (drafts,), turns=8, **settings)["tokens"][:, 0], p)


def test_the_two_meanings_of_top_p_differ_in_those_cases():
    for settings in ((0.2, 30, 0.6), (0.0, 12, 0.5)):
        apart, joint = (truncated(normal(VOCABULARY) * 0.8, 0.9, *settings, j) for j in (0, 1))
        assert joint[apart == 0].sum() > 0.1


def test_no_draft_is_no_fault_whatever_its_q_holds(verify):
    row = normal(VOCABULARY)
    q = row.softmax(-1).repeat(REQUESTS, 1, 1)  # which would leave no residual
    q[::2] = torch.nan
    proposal = each(-1)[:, None], q
    out = verify(row.repeat(REQUESTS, 2, 1), proposal, temperatures=each(1.0), turns=8)
    assert (out["faults"].any(), out["counts"].max()) == (False, 1)
    expect_drawn_from(out["next_tokens"], row.softmax(-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_bias_is_by_request_and_a_mask_by_row(verify, dtype):
    logits = normal(REQUESTS, DRAFTS + 1, VOCABULARY).to(dtype)
    bias = normal(REQUESTS, VOCABULARY, seed=1)
    allowed = normal(REQUESTS, DRAFTS + 1, VOCABULARY, seed=2) > 0.5
    best = (logits + bias[:, None]).masked_fill(~allowed, -torch.inf).argmax(-1)
    drafts, index = best[:, :DRAFTS].clone(), torch.arange(REQUESTS)
    kept = index % (DRAFTS + 1)
    drafts[torch.arange(DRAFTS) == kept[:, None]] ^= 1
    out = verify(logits, (drafts,), logit_bias=bias, allowed_tokens=packed(allowed))
    assert out["tokens"].equal(best.masked_fill(torch.arange(DRAFTS + 1) > kept[:, None], -1).int())
    assert not out["faults"].any()


def test_a_row_with_no_allowed_token_or_a_wild_min_p_is_a_fault(verify):
    allowed = torch.ones(4, 1, VOCABULARY, dtype=torch.bool)
    allowed[1] = False
    min_p, temperatures = torch.tensor([0.1, 0, 1.5, torch.nan]), torch.ones(4)
    settings = {"allowed_tokens": packed(allowed), "min_p": min_p, "temperatures": temperatures}
    faults = verify(normal(4, 1, VOCABULARY), **settings)["faults"]
    assert faults.tolist() == [0, DraftFault.LOGITS, DraftFault.SAMPLING, DraftFault.SAMPLING]


@pytest.mark.parametrize("likeliest", [0, 20])
def test_logprobs_are_those_before_truncation(verify, likeliest):
    logits, bias = normal(REQUESTS, 3, VOCABULARY) * 3, normal(REQUESTS, VOCABULARY, seed=1)
    temperatures = torch.tensor([0, 0.5, 2]).repeat(REQUESTS // 3)
    scale = temperatures.masked_fill(temperatures == 0, 1)[:, None, None]
    expected = ((logits + bias[:, None]) / scale).log_softmax(-1)
    settings = {"temperatures": temperatures, "top_k": each(5), "logit_bias": bias}
    out = verify(logits, (expected.argmax(-1)[:, :2],), logprobs=likeliest, **settings)
    tokens = out["tokens"][:, :3].long()
    is_given = tokens >= 0
    assert set(out["counts"].tolist()) == {1, 2, 3}
    ids = torch.cat([tokens[..., None].clamp(min=0), expected.topk(likeliest).indices], -1)
    assert out["logprob_ids"][:, :3, : likeliest + 1][is_given].equal(ids[is_given].int())
    found = out["logprobs"][:, :3, : likeliest + 1][is_given]
    torch.testing.assert_close(found, expected.gather(-1, ids)[is_given], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logprobs": 21}, "logprobs must be from 0 to 20"),
        ({"logit_bias": torch.zeros(1, VOCABULARY)}, r"logit_bias has shape \[1, 77\]"),
        ({"logit_bias": torch.zeros(2, 9)}, "logit_bias has a shape with 9 tokens"),
        ({"allowed_tokens": torch.zeros(2, 2).int()}, "less than a bit for each of 77 tokens"),
        ({"allowed_tokens": torch.zeros(1, 3).int()}, r"allowed_tokens has shape \[1, 3\]"),
        ({"min_p": torch.zeros(3)}, r"min_p has shape \[3, 1\]"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(verify, arguments, message):
    with pytest.raises(Error, match=message):
        verify(normal(2, 1, VOCABULARY), **arguments)
