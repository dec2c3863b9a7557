"""A request's settings mean the same with the drafter as without, through the `openai` client."""

import re
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM

from live_servers import DRAFTERS, OUTPUTS, PROMPTS, TARGET, Sglang, Vllm

PROMPT = PROMPTS[0]
SCHEMA = {
    "type": "object",
    "properties": {"self": {"type": "boolean"}, "name": {"enum": ["return", "other"]}},
    "required": ["self", "name"],
    "additionalProperties": False,
}
GREEDY_CASES = {
    "plain": {},
    "penalties": {"frequency_penalty": 0.7, "presence_penalty": 0.5},
    "repetition": {"extra": {"repetition_penalty": 1.4}},
    "bias": {"logit_bias": {str(OUTPUTS[0][3]): -20, str(OUTPUTS[0][5]): 3}},
    "stop": {"stop": ["("]},
    "logprobs": {"logprobs": 3},
    "grammar": {
        "extra": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": SCHEMA},
            }
        }
    },
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(kind, id=kind.name, marks=pytest.mark.xdist_group(kind.name))
        for kind in (Vllm, Sglang)
    ],
)
def kind(request):
    """One worker runs all of a server's tests here, so that it is started once."""
    return request.param


@pytest.fixture(scope="module")
def own_answers(kind, tmp_path_factory):
    """The package is installed, and not chosen."""
    with kind(tmp_path_factory.mktemp("plain"), None) as server:
        assert server.generate()[0] == OUTPUTS
        assert not server.has_loaded_draftgraph()
        return {name: server.complete(PROMPT, **case) for name, case in GREEDY_CASES.items()}


@pytest.fixture(scope="module")
def server(kind, own_answers, tmp_path_factory):
    sampled = {
        Vllm: {"draft": {"draft_sample_method": "probabilistic"}, "max_num_seqs": 32},
        Sglang: {"enable_metrics": True},
    }
    with kind(tmp_path_factory.mktemp("drafted"), DRAFTERS["dspark"], **sampled[kind]) as server:
        assert server.has_loaded_draftgraph()
        yield server


def test_greedy_requests_of_every_kind_in_one_batch(server, own_answers):
    answers = server.side_by_side(
        lambda case: server.complete(PROMPT, **case), GREEDY_CASES.values()
    )
    answers = dict(zip(GREEDY_CASES, answers, strict=True))
    for name, answer in answers.items():
        own = own_answers[name]
        assert (answer.text, answer.finish_reason) == (own.text, own.finish_reason), name
        assert (answer.text == answers["plain"].text) == (name in ("plain", "logprobs")), name
    ours, own = answers["logprobs"].logprobs, own_answers["logprobs"].logprobs
    assert ours.token_logprobs == pytest.approx(own.token_logprobs, abs=1e-3)
    assert ours.top_logprobs == [pytest.approx(top, abs=1e-3) for top in own.top_logprobs]


def test_a_sampled_request_keeps_to_its_grammar(server):
    pattern = r"return (self|other)\.[a-z]{3,8} == [0-9]{2}"
    grammar = {"regex": pattern, "structured_outputs": {"regex": pattern}}  # SGLang's, and vLLM's
    for seed in range(4):
        answer = server.complete(PROMPT, max_tokens=64, temperature=1, seed=seed, extra=grammar)
        assert re.fullmatch(pattern, answer.text)


def test_a_stream_has_the_same_text(server, own_answers):
    completions = server.client.completions
    stream = completions.create(
        model="target", prompt=PROMPT, max_tokens=24, temperature=0, stream=True
    )
    assert "".join(part.choices[0].text for part in stream) == own_answers["plain"].text


def test_a_seed_gives_the_same_text_in_any_company(server):
    def text(seed):
        return server.complete(PROMPT, temperature=1.2, seed=seed).text

    together = server.side_by_side(text, [5, 6, None, None, 5])
    assert together[0] == together[4] == text(5)
    assert len(set(together)) == 4


def next_token_chances(model, tokens, kind, temperature, top_k, top_p, min_p):
    whole = (model(torch.tensor([tokens])).logits[0, -1] / temperature).softmax(-1)
    p, order = (whole * (whole >= min_p * whole.max())).sort(descending=True)
    p[top_k:] = 0
    p *= p.cumsum(0) - p < top_p * (1 if kind is Sglang else p.sum())
    return {
        int(token): float(chance / p.sum())
        for token, chance in zip(order, p, strict=True)
        if chance
    }


def test_sampled_drafts_leave_the_targets_distribution(server, kind):
    """The first token comes from the prefill, and the next two from rounds."""
    settings = {"temperature": 1.3, "top_k": 4, "top_p": 0.8, "min_p": 0.1}
    model = AutoModelForCausalLM.from_pretrained(TARGET, dtype=torch.float32).requires_grad_(False)
    prompt, count = PROMPT[:12], 400
    expected = {(): count}
    for _ in range(3):
        expected = {
            (*start, token): share * chance
            for start, share in expected.items()
            for token, chance in next_token_chances(
                model, [*prompt, *start], kind, **settings
            ).items()
        }
    outputs, _, accepted, _ = server.generate([prompt] * count, max_tokens=3, **settings)
    found = Counter(map(tuple, outputs))
    assert len(expected) > 5
    assert set(found) <= set(expected)
    assert accepted > count / 4
    for tokens, mean in expected.items():
        assert abs(found[tokens] - mean) < 5 * mean**0.5 + 3, tokens


def test_acceptance_shows_in_the_servers_own_metrics(server, kind):
    server.generate(max_tokens=200)  # SGLang reports every 40 steps
    if kind is Sglang:
        assert server.metric("sglang:spec_accept_length") > 1.5
    else:
        assert server.metric("vllm:spec_decode_num_accepted_tokens_per_pos_total") > 0
    assert not [line for line in server.said() if "fault" in line or "slows" in line]
