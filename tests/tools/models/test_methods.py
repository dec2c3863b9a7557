"""Every method of drafting, through the command line."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from draftgraph import TINY_TARGET, Drafter, Error
from saved_models import DRAFTERS, anchors_of, drafts_of, expected_of, load, save

TOKENS = 24


@pytest.fixture
def run(cli, reference, prompts_file):
    """Three prompts, whose output no drafter may change."""
    prompts = reference[1:4]
    file = prompts_file({"prompt_ids": one["prompt_ids"]} for one in prompts)

    def run(drafter, *flags):
        records = cli.records(
            "--drafter", drafter, "--prompts", file, "--max-tokens", TOKENS, *flags
        )
        assert [one["output_ids"] for one in records] == [
            one["output_ids"][:TOKENS] for one in prompts
        ]
        return records

    run.prompts = [one["prompt_ids"] for one in prompts]
    return run


def assert_drafts_as(method, records):
    for record, expected in zip(records, expected_of(method)["prompts"][1:4], strict=True):
        assert drafts_of(record) == drafts_of(expected)[: len(record["rounds"])]


@pytest.mark.parametrize("method", DRAFTERS)
def test_sampled_accepted_length_matches_the_reference(method, device, cli, prompts_file):
    expected = expected_of(method)
    samples = 4 if device == "cpu" else 60
    file = prompts_file(
        [{"prompt_ids": one["prompt_ids"]} for one in expected["prompts"]] * samples
    )
    flags = "--max-tokens", 64, "--temperature", 1, "--seed", 0, "--ignore-eos", "--tp", 1
    records = cli.records("--drafter", DRAFTERS[method], "--prompts", file, *flags, backend=device)
    lengths = [one["accepted"] + 1 for record in records for one in record["rounds"]]
    theirs = expected["temperature_1"]
    error = theirs["standard_error"] * (1 + theirs["samples_per_prompt"] / samples) ** 0.5
    print(f"{method}: {sum(lengths) / len(lengths):.3f}, and the reference has {theirs}")
    assert sum(lengths) / len(lengths) == pytest.approx(
        theirs["mean_accepted_length"], abs=3.5 * error
    )


@pytest.mark.parametrize(
    ("method", "depth"), [("dspark", 3), ("dflash", 2), ("eagle3", 2), ("eagle3", 6)]
)
def test_draft_tokens_sets_the_depth_and_keeps_the_drafts(run, method, depth):
    records = run(DRAFTERS[method], "--draft-tokens", depth)
    compared = 0
    for prompt, record, expected in zip(
        run.prompts, records, expected_of(method)["prompts"][1:4], strict=True
    ):
        theirs = {one["position"]: one["draft_ids"][:depth] for one in expected["rounds"]}
        for text, drafts in zip(anchors_of(prompt, record), drafts_of(record), strict=True):
            assert len(drafts) == depth
            if known := theirs.get(len(text) - 1):
                assert drafts[: len(known)] == known
                compared += 1
    assert compared > 10


def in_speculators_dialect(method):
    layers, tensors = load(DRAFTERS[method])
    own = layers.pop("dflash_config", {}) | layers.pop("eagle_config", {})
    keys = (
        "block_size",
        "mask_token_id",
        "target_layer_ids",
        "draft_vocab_size",
        "markov_rank",
        "enable_confidence_head",
    )
    own |= {key: layers.pop(key) for key in keys if key in layers}
    for key in "architectures", "num_target_layers":
        layers.pop(key, None)
    key = "eagle_aux_hidden_state_layer_ids" if method == "eagle3" else "aux_hidden_state_layer_ids"
    own[key] = [tap + 1 for tap in own.pop("target_layer_ids", None) or own[key]]
    if method == "dspark":
        own["sample_from_anchor"] = True
    config = own | {"speculators_model_type": method, "transformer_layer_config": layers}
    return config, {name.replace("midlayer", "layers.0"): t for name, t in tensors.items()}


@pytest.mark.parametrize("method", DRAFTERS)
def test_speculators_dialect(run, method, tmp_path):
    assert_drafts_as(method, run(save(tmp_path / "drafter", *in_speculators_dialect(method))))


def test_speculators_config_advises_the_depth(tmp_path):
    config, tensors = in_speculators_dialect("eagle3")
    config["speculators_config"] = {"proposal_methods": [{"speculative_tokens": 3}]}
    folder = save(tmp_path / "drafter", config, tensors)
    assert [Drafter.describe(folder, draft_tokens=asked).drafts for asked in (0, 5)] == [3, 5]


def test_dspark_without_the_anchors_row_or_a_markov_head_is_dflash(run, tmp_path):
    config, tensors = in_speculators_dialect("dflash")
    config |= {"speculators_model_type": "dspark", "sample_from_anchor": False, "markov_rank": 0}
    assert_drafts_as("dflash", run(save(tmp_path / "drafter", config, tensors)))


@pytest.mark.parametrize("has_head", [True, False])
def test_reduced_vocabulary_with_a_markov_head(run, tmp_path, has_head):
    """It holds the reference's drafts and few others, shuffled. One of four ranks gets none."""
    used = {
        token
        for one in expected_of("dspark")["prompts"][1:4]
        for ids in drafts_of(one)
        for token in ids
    }
    kept = torch.tensor(sorted(used))[torch.randperm(len(used), generator=torch.manual_seed(0))]
    config, tensors = in_speculators_dialect("dspark")
    for name in "lm_head.weight", "markov_head.markov_w2.weight":
        tensors[name] = tensors[name][kept]
    if not has_head:
        del tensors["lm_head.weight"], tensors["embed_tokens.weight"]
    tensors["d2t"] = kept - torch.arange(len(kept))
    folder = save(tmp_path / "drafter", config | {"draft_vocab_size": len(kept)}, tensors)
    assert_drafts_as("dspark", run(folder, "--tp", 4))


def test_draft_vocabulary_that_leaves_a_rank_nothing(run, tmp_path):
    config, tensors = load(DRAFTERS["eagle3"])
    for name in "d2t", "lm_head.weight":
        tensors[name] = tensors[name][:300]
    assert 299 + tensors["d2t"][-1] < 1024
    folder = save(tmp_path / "drafter", config | {"draft_vocab_size": 300}, tensors)
    assert run(folder, "--tp", 2) == run(folder, "--tp", 1)


def eagle_drafts(model, weights, taps, text, norm_first):
    """By the paper's own layout, with no cache."""
    weights = {name.removeprefix("midlayer."): t.float() for name, t in weights.items()}

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T

    def norm(name, x):
        return torch.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], 1e-6)

    def heads(kind, x):
        x = linear(f"self_attn.{kind}_proj", x).unflatten(-1, (-1, 64)).transpose(0, 1)
        turn = torch.polar(
            torch.ones(1), torch.arange(x.shape[1])[:, None] * 1e6 ** (-torch.arange(32) / 32)
        )
        turned = torch.complex(*x.chunk(2, -1)) * turn
        return x if kind == "v" else torch.cat([turned.real, turned.imag], -1)

    hidden = model(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states
    states, tokens = linear("fc", torch.cat([hidden[tap + 1][0] for tap in taps], -1)), text[1:]
    for _ in range(4):
        normed = norm("hidden_norm", states)
        pairs = torch.cat(
            [norm("input_layernorm", model.model.embed_tokens(torch.tensor(tokens))), normed], -1
        )
        q, k, v = (heads(kind, pairs) for kind in "qkv")
        attended = torch.nn.functional.scaled_dot_product_attention(
            q[:, -1:], k, v, enable_gqa=True
        )
        x = (normed if norm_first else states)[-1] + linear("self_attn.o_proj", attended.flatten())
        gate, up = (
            linear(f"mlp.{kind}_proj", norm("post_attention_layernorm", x))
            for kind in ("gate", "up")
        )
        x = x + linear("mlp.down_proj", gate * gate.sigmoid() * up)
        best = linear("lm_head", norm("norm", x)).argmax()
        states, tokens = torch.cat([states, x[None]]), [*tokens, int(best + weights["d2t"][best])]
    return tokens[-4:]


@pytest.mark.parametrize(
    ("changes", "taps"),
    [({"norm_before_residual": True}, [0, 2, 3]), ({"eagle_config": None}, [1, 1, 1])],
)
def test_eagle_variants(run, tmp_path, changes, taps):
    config, tensors = load(DRAFTERS["eagle3"])
    records = run(save(tmp_path / "drafter", config | changes, tensors))
    model = AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32).requires_grad_(
        False
    )
    norm_first = "norm_before_residual" in changes
    for prompt, record in zip(run.prompts, records, strict=True):
        expected = [
            eagle_drafts(model, tensors, taps, text, norm_first)
            for text in anchors_of(prompt, record)
        ]
        assert drafts_of(record) == expected


@pytest.mark.parametrize("vocabulary", [2040, 2048, 2060])
def test_smaller_model_drafts_its_own_greedy_tokens(run, tmp_path, vocabulary):
    config, tensors = load(TINY_TARGET)
    tensors = {name: t for name, t in tensors.items() if ".layers.4." not in name}
    table = tensors["model.embed_tokens.weight"]
    tensors["model.embed_tokens.weight"] = torch.cat([table, 0 * table])[:vocabulary]
    config |= {"num_hidden_layers": 4, "layer_types": None, "vocab_size": vocabulary}
    folder = save(tmp_path / "drafter", config, tensors)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    for prompt, record in zip(run.prompts, run(folder, "--draft-tokens", 3), strict=True):
        for text, drafts in zip(anchors_of(prompt, record), drafts_of(record), strict=True):
            assert (
                model(torch.tensor([text + drafts])).logits[0, -4:-1].argmax(-1).tolist() == drafts
            )


def looked_up(text, depth):
    for length in range(4, 0, -1):
        for end in range(len(text) - 1, length - 1, -1):
            if text[end - length : end] == text[-length:]:
                return (text[end:] * depth)[:depth]
    return text[-1:] * depth


def test_lookup_continues_the_latest_longest_match(cli, device, reference, prompts_file):
    prompts = [reference[0]["prompt_ids"], reference[-1]["prompt_ids"] * 3]
    file = prompts_file({"prompt_ids": prompt} for prompt in prompts)
    flags = "--drafter", "ngram", "--draft-tokens", 6, "--max-tokens", 64, "--prompts", file
    records = cli.records(*flags, backend=device)
    for prompt, record in zip(prompts, records, strict=True):
        assert drafts_of(record) == [looked_up(text, 6) for text in anchors_of(prompt, record)]
        assert record["mean_accepted_length"] > 1
    assert device != "cpu" or records[0]["output_ids"] == reference[0]["output_ids"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fc_norm": True}, "'fc_norm' is not supported"),
        ({"target_hidden_size": 256}, "'target_hidden_size' differs"),
        ({"num_hidden_layers": 2}, "must be 1"),
        ({"eagle_config": {"use_aux_hidden_state": False}}, "must be true"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 5]}}, "from -1 to 4"),
    ],
)
def test_eagle_config_that_cannot_run(tmp_path, changes, cause):
    config, tensors = load(DRAFTERS["eagle3"])
    with pytest.raises(Error, match=cause):
        Drafter.describe(save(tmp_path / "drafter", config | changes, tensors), target=TINY_TARGET)


@pytest.mark.parametrize("offset", [2**40, -2000, -1023])
def test_draft_id_with_no_token_of_its_own(cli, tmp_path, offset):
    config, tensors = load(DRAFTERS["eagle3"])
    tensors["d2t"][0], tensors["d2t"][-1] = 0, offset
    assert "'d2t' adds" in cli.error("--drafter", save(tmp_path / "drafter", config, tensors))


@pytest.mark.parametrize(
    ("method", "tensor"),
    [
        ("eagle3", "fc_norm.0.weight"),
        ("eagle3", "midlayer.self_attn.sinks"),
        ("dflash", "markov_head.markov_w1.weight"),
        ("dspark", "layers.1.mlp.down_proj.weight_scale"),
    ],
)
def test_stored_weight_that_nothing_reads(cli, tmp_path, method, tensor):
    config, tensors = load(DRAFTERS[method])
    folder = save(tmp_path / "drafter", config, tensors | {tensor: torch.ones(192)})
    assert f"has a tensor '{tensor}'" in cli.error("--drafter", folder)


def test_target_of_another_architecture_needs_only_its_config(tmp_path):
    sizes = '{"text_config": {"vocab_size": 2048, "hidden_size": 192, "num_hidden_layers": 12}}'
    (tmp_path / "config.json").write_text(sizes)
    config, tensors = load(DRAFTERS["eagle3"])
    eagle = save(tmp_path / "eagle", config | {"eagle_config": None}, tensors)
    assert Drafter.describe("ngram", target=tmp_path).vocabulary == 2048
    assert Drafter.describe(eagle, target=tmp_path).taps == (1, 5, 8)
