"""Each family of models matches transformers, on random small ones."""

import json

import pytest
import torch
import transformers

from draftgraph import Batch, Drafter, RankGroup

VOCABULARY = 211
ROTARY = {
    "hidden_size": 96,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
TRAINED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = TRAINED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = TRAINED | {"rope_type": "yarn"}
GPT2 = {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 256}
CASES = {
    "llama": ("llama", ROTARY | {"tie_word_embeddings": True}, torch.bfloat16),
    "llama3": ("llama", ROTARY | {"rope_parameters": LLAMA3, "head_dim": 32}, torch.float16),
    "llama-biased-linear": (
        "llama",
        ROTARY
        | {"attention_bias": True, "mlp_bias": True}
        | {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 1e4}},
        torch.float32,
    ),
    "qwen2": ("qwen2", ROTARY, torch.bfloat16),
    "qwen2-yarn": (
        "qwen2",
        ROTARY
        | {"rope_parameters": YARN | {"beta_fast": 8, "attention_factor": 1.3, "truncate": False}},
        torch.float32,
    ),
    "qwen3-yarn": ("qwen3", ROTARY | {"head_dim": 32, "rope_parameters": YARN}, torch.float16),
    "mistral": ("mistral", ROTARY | {"sliding_window": 37}, torch.bfloat16),
    "mistral-no-window": ("mistral", ROTARY | {"sliding_window": None}, torch.float32),
    "ministral": ("ministral", ROTARY | {"sliding_window": 19, "head_dim": 16}, torch.float32),
    "mistral-some-layers-slide": (
        "mistral",
        ROTARY
        | {"num_hidden_layers": 3, "head_dim": 32, "sliding_window": 3}
        | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
        torch.float32,
    ),
    "qwen3-heads-of-256": ("qwen3", ROTARY | {"head_dim": 256}, torch.float16),
    "gpt2": ("gpt2", GPT2, torch.float32),
    "gpt2-untied": ("gpt2", GPT2 | {"n_inner": 50, "tie_word_embeddings": False}, torch.bfloat16),
}
PROMPTS = [
    torch.randint(VOCABULARY, (n,), generator=torch.Generator().manual_seed(n)).tolist()
    for n in (1, 150)
]


def make(name, folder):
    """Saves a model in its case's type, and returns it in fp32."""
    family, sizes, stored = CASES[name]
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, bos_token_id=None, eos_token_id=None, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    # Its own start has no biases, gains of one, and attention too flat for positions to matter.
    for key, values in model.named_parameters():
        values.normal_(0, 0.12 if values.dim() == 2 else 0.3)
        values += values.dim() == 1 and key.endswith("weight")
    model.to(stored).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32
    ).requires_grad_(False)


def last_log_probabilities(rank, folder, device, prompt):
    """As a drafter, a model gives its own distribution as q."""
    dtype = "float32" if device == "cpu" else "float16"
    drafter = Drafter(rank, folder, dtype=dtype, slots=1, draft_tokens=1, max_context=256)
    zero, position, anchor = torch.tensor([[0], [len(prompt) - 1], prompt[-1:]], device=device)
    drafter.add(0)
    drafter.insert(None, zero, zero, tokens=torch.tensor(prompt, device=device))
    drafter.draft(Batch(zero, position, anchor, torch.ones(1, device=device), zero))
    return torch.from_dlpack(drafter.outputs.probabilities)[0, 0].log().cpu()


@pytest.mark.parametrize("name", CASES)
def test_logits(name, device, tmp_path, virtual_devices):
    model = make(name, tmp_path)
    for devices in [[0], [0, 1]] if device == "cpu" else [[0]]:
        group = virtual_devices.group(devices) if device == "cpu" else RankGroup(devices)
        for prompt in PROMPTS:
            shards = group.run(
                lambda rank, ids=prompt: last_log_probabilities(rank, tmp_path, device, ids)
            )
            expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
            assert expected.std() > 0.5
            assert (torch.cat(shards) - expected).abs().max() < (1e-4 if device == "cpu" else 0.03)


@pytest.mark.parametrize("name", CASES)
def test_greedy_tokens_on_two_ranks(name, device, cli, tmp_path, prompts_file):
    model = make(name, tmp_path / "model")
    flags = ["--target", tmp_path / "model", "--drafter", tmp_path / "model", "--max-tokens", 24]
    flags += ["--prompts", prompts_file({"prompt_ids": prompt} for prompt in PROMPTS)]
    flags += ["--tp", 2] if device == "cpu" else ["--devices", "0,0"]
    for prompt, record in zip(PROMPTS, cli.records(*flags, backend=device), strict=True):
        output = record["output_ids"]
        logits = model(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1]
        if device == "cpu":
            assert output == logits.argmax(-1).tolist()
            assert record["mean_accepted_length"] == 5  # since it drafts for itself
        else:
            assert (logits.amax(-1) - logits[range(24), output]).max() < 0.25
            assert record["mean_accepted_length"] > 3


@pytest.mark.parametrize("name", ["llama3", "qwen3-yarn"])
def test_older_key_names(name, cli, tmp_path):
    make(name, tmp_path)
    flags = "--target", tmp_path, "--prompt-ids", PROMPTS[1], "--max-tokens", 16
    expected = cli.records(*flags)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    scaling["type"] = scaling.pop("rope_type")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    del config["architectures"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert cli.records(*flags) == expected


@pytest.mark.parametrize(
    ("changes", "window"),
    [({}, 4096), ({"sliding_window": None}, 0), ({"sliding_window": 2**31 - 1}, 0)],
)
def test_mistral_has_a_window_unless_its_config_turns_that_off(
    changes, window, tmp_path, virtual_devices
):
    make("mistral", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["sliding_window"]
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    drafter = Drafter(virtual_devices.group([0]).ranks[0], tmp_path, page_tokens=16)
    assert [layer.window for layer in drafter.page_layers] == [window, window]


def test_inspect_shows_the_window_and_an_override_turns_it_off(cli, tmp_path):
    make("mistral", tmp_path)
    assert "sliding window 37" in cli.run("inspect", tmp_path).stdout
    result = cli.run("inspect", tmp_path, "--json", "--target-config", '{"sliding_window": null}')
    assert json.loads(result.stdout)["models"][0]["sizes"]["window"] == 0


def test_gpt2_fills_its_context_streams_its_layers_and_can_be_compressed(cli, tmp_path):
    make("gpt2", folder := tmp_path / "model")
    flags = "--target", folder, "--prompt-ids", [5] * 250
    (expected,) = cli.records(*flags)
    assert len(expected["output_ids"]) == 6
    result = cli.run(
        *("compress", tmp_path / "small", "--target", folder, "--drafter", folder, "--rank", 64),
        *(
            "--part",
            "head",
            "--part",
            "mlp",
            "--part",
            "attention",
            "--samples",
            1,
            "--backend",
            "cpu",
        ),
    )
    assert "accepted length 5.00 -> 5.00" in result.stdout, result.stderr
    for more in (
        ["--drafter", folder],
        ["--target", tmp_path / "small", "--offload", "layers", "--tp", 2],
    ):
        assert cli.records(*flags, *more)[0]["output_ids"] == expected["output_ids"]
