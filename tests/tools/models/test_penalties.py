"""Penalties, and the rest of a target's generation config."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from draftgraph import (
    TINY_DRAFTER,
    TINY_TARGET,
    Batch,
    Engine,
    Error,
    Proposal,
    RankGroup,
    Verifier,
)

TOKENS = 40


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32)


def greedy(model, prompt, repetition=1.0, presence=0.0, frequency=0.0):
    """transformers has only the first, so the others are added as OpenAI defines them."""

    def on_output(ids, scores):
        counts = torch.bincount(ids[0, len(prompt) :], minlength=scores.shape[1])
        return scores - frequency * counts - presence * (counts > 0)

    text = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=TOKENS,
        do_sample=False,
        repetition_penalty=repetition,
        logits_processor=[on_output],
    )
    return text[0, len(prompt) :].tolist()


def configure(folder, name="generation_config.json", **settings):
    if name == "config.json":
        (folder / "generation_config.json").unlink()
    stored = json.loads((folder / name).read_bytes())
    (folder / name).write_text(json.dumps(stored | settings), encoding="utf-8-sig")


def start(target, ranks=1, drafter=TINY_DRAFTER, **options):
    group = RankGroup(range(ranks), virtual=True)
    return Engine(group, target, drafter, dtype="float32", max_batch=4, max_context=160, **options)


def outputs_of(engine, requests):
    outputs = {engine.submit(ids, max_tokens=TOKENS, **settings): [] for ids, settings in requests}
    while not engine.idle:
        for progress in engine.step():
            outputs[progress.request] += progress.tokens
    return list(outputs.values())


@pytest.mark.parametrize(
    ("ranks", "drafter"), [(1, None), (1, TINY_DRAFTER), (2, TINY_DRAFTER), (2, "ngram")]
)
def test_greedy_tokens_are_those_of_transformers(model, reference, ranks, drafter):
    cases = [(1.3, 0, 0), (0.8, 0, 0), (1, 1.5, 0), (1, 0, 0.6), (1.1, -0.5, 0.3), (1, 0, 0)]
    prompts = [one["prompt_ids"] for one in reference]
    names = "repetition_penalty", "presence_penalty", "frequency_penalty"
    requests = [
        (ids, dict(zip(names, case, strict=True)))
        for ids, case in zip(prompts, cases, strict=False)
    ]
    expected = [greedy(model, ids, *map(float, given.values())) for ids, given in requests]
    changed = [
        got != one["output_ids"][:TOKENS] for got, one in zip(expected, reference, strict=False)
    ]
    assert changed == [True] * 5 + [False]
    assert outputs_of(start(TINY_TARGET, ranks, drafter), requests) == expected


@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
def test_the_target_sets_the_default_and_the_caller_overrides_it(model, reference, target, name):
    configure(target, name, repetition_penalty=1.3, presence_penalty=0.5)
    ids = reference[0]["prompt_ids"]
    engine = start(target)
    assert engine.warnings == []
    requests = [(ids, {}), (ids, {"repetition_penalty": 1}), (ids, {"presence_penalty": 0})]
    expected = [greedy(model, ids, *case) for case in [(1.3, 0.5), (1.0, 0.5), (1.3, 0)]]
    assert outputs_of(engine, requests) == expected
    without = start(target, generation_config={"presence_penalty": None})
    assert outputs_of(without, requests[:1]) == expected[2:]


def test_generate_applies_them_too_and_says_so(cli, model, reference, target):
    configure(target, repetition_penalty=1.3)
    ids = reference[1]["prompt_ids"]
    flags = "--target", target, "--drafter", TINY_DRAFTER, "--tp", 2, "--max-tokens", TOKENS
    flags += "--prompt-ids", json.dumps(ids)
    result = cli.run("generate", "--backend", "cpu", "--json", *flags)
    assert json.loads(result.stdout)["output_ids"] == greedy(model, ids, 1.3)
    assert "repetition_penalty is 1.3, as the target's generation config says" in result.stderr
    penalties = "--repetition-penalty", 1, "--presence-penalty", 0.4, "--frequency-penalty", 0.2
    assert cli.records(*flags, *penalties)[0]["output_ids"] == greedy(model, ids, 1.0, 0.4, 0.2)


@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
def test_a_setting_that_cannot_be_applied_is_refused_until_it_is_turned_off(target, name):
    neutral = {"num_beams": 1, "bad_words_ids": [], "min_length": None}
    configure(target, name, no_repeat_ngram_size=3, forced_bos_token_id=0, **neutral)
    with pytest.raises(
        Error, match="sets no_repeat_ngram_size, forced_bos_token_id, which"
    ) as caught:
        start(target)
    advice = json.loads(str(caught.value).partition("override ")[2])
    assert outputs_of(start(target, generation_config=advice), [([5], {})])[0]


def test_one_that_only_changes_sampling_refuses_only_that(target):
    configure(target, min_p=0.1)
    engine = start(target)
    with pytest.raises(Error, match="sets min_p"):
        engine.submit([5], max_tokens=2, temperature=1)
    assert outputs_of(engine, [([5], {})])[0]


def test_commands_that_give_text_refuse_it_and_the_others_go_on(cli, target):
    configure(target, num_beams=4)
    assert "sets num_beams" in cli.error("--target", target)
    assert cli.records(
        "--target", target, "--max-tokens", 1, "--generation-config", '{"num_beams": 1}'
    )
    inspected = cli.run("inspect", target)
    assert inspected.returncode == 0
    assert "sets num_beams, so an engine refuses it" in inspected.stderr


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"generation_config": {"repetiton_penalty": 1.5}}, "'repetiton_penalty' is not read"),
        ({"generation_config": {"temperature": 0.5}}, "'temperature' is not read"),
        ({"target_config": {"repetition_penalty": 5}}, "is read from generation_config.json"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(target, override, cause):
    with pytest.raises(Error, match=cause):
        start(target, **override)


def test_sampling_without_the_targets_top_k_is_pointed_out(cli, target):
    configure(target, top_k=20, top_p=0.95)
    flags = "generate", "--target", target, "--max-tokens", 1, "--top-p", 0.9
    said = cli.run(*flags, "--temperature", 1).stderr
    assert ("top_k is off" in said, "top_p is off" in said) == (True, False)
    assert "top_k" not in cli.run(*flags).stderr


def test_values_out_of_range_are_refused(target):
    engine = start(target)
    for name, value in [("repetition", 0), ("presence", float("nan")), ("frequency", 101)]:
        with pytest.raises(Error, match=f"{name}_penalty must be from"):
            engine.submit([5], max_tokens=2, **{f"{name}_penalty": value})
    configure(target, repetition_penalty="1.1")
    with pytest.raises(Error, match="'repetition_penalty' takes a number"):
        start(target)


def test_the_verifier_takes_a_servers_history(rank, device):
    def on_device(values):
        return torch.tensor(values, device=device)

    verifier = Verifier(rank, 4, 2)
    logits = on_device([3.0, 2.9, 2.0, 1.9]).repeat(2, 3, 1)
    batch = Batch(
        on_device([1, 0]),
        on_device([1, 0]),
        repetition_penalties=on_device([2.0, 1.0]),
        history=on_device([[0, 0, 0], [0, 0, 1]]),
    )
    verifier.verify(batch, logits, Proposal(on_device([[1, 2], [0, 0]])))
    assert torch.from_dlpack(verifier.outputs.tokens)[:2].tolist() == [[1, 2, 3], [0, 0, 0]]
    with pytest.raises(Error, match="history is missing"):
        verifier.verify(batch._replace(history=None), logits[:, 0])
    with pytest.raises(Error, match="prompt_lengths is missing"):
        verifier.verify(batch._replace(presence_penalties=on_device([1.0, 1.0])), logits[:, 0])
