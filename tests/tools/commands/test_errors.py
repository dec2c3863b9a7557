"""Bad input gives one line that names the cause, and a failing exit status."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from draftgraph import TINY_TARGET

LLAMA = {
    "architectures": None,
    "model_type": "llama",
    "layer_types": None,
    "use_sliding_window": None,
}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_missing_file(cli, target, file):
    (target / file).unlink()
    assert f"{file} is missing" in cli.error("--target", target)


@pytest.mark.parametrize(
    ("file", "size"),
    [
        ("config.json", 100),
        ("tokenizer.json", 100),
        ("model.safetensors", 0),
        ("model.safetensors", 100),
        ("model.safetensors", 5_221_711),
    ],
)
def test_truncated_file(cli, target, file, size):
    os.truncate(target / file, size)
    line = cli.error("--target", target)
    assert file in line
    assert "truncated" in line


def test_missing_shard(cli, target):
    (target / "model.safetensors").rename(target / "first.safetensors")
    index = {"weight_map": {"a": "first.safetensors", "b": "second.safetensors"}}
    (target / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "second.safetensors is missing" in cli.error("--target", target)


def test_git_lfs_pointer(cli, target):
    (target / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in cli.error("--target", target)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"intermediate_size": 256}, "has shape [512, 192], but config.json calls for [256, 192]"),
        ({"num_hidden_layers": 6}, "'model.layers.5.input_layernorm.weight' is missing"),
        ({"num_hidden_layers": 4}, "more layers than the 4"),
        ({"tie_word_embeddings": False}, "'lm_head.weight' is missing"),
        ({"hidden_size": "192"}, "'hidden_size' takes whole numbers"),
        ({"architectures": ["GemmaForCausalLM"]}, "is GemmaForCausalLM"),
        ({"architectures": ["LlamaForCausalLM"]}, "'qwen3', which does not go with"),
        (LLAMA, "k_norm.weight', which the architecture"),
        (LLAMA | {"sliding_window": 8}, "'sliding_window' is not supported"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope', which is not supported"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic', which is not supported"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "'low_freq_factor' is missing"),
        ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor' is not supported"),
        ({"attention_bias": True}, "q_proj.bias' is missing"),
        ({"hidden_act": "gelu"}, "'hidden_act' is 'gelu'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "'quantization_config' is not"),
        ({"transformers_weights": "other.safetensors"}, "'transformers_weights' is not"),
        ({"layer_types": ["sliding_attention"] * 5}, "has 'sliding_attention'"),
        (
            {"layer_types": None, "use_sliding_window": True, "max_window_layers": 2},
            "'use_sliding_window' is not supported",
        ),
    ],
)
def test_config_that_does_not_fit(cli, target, changes, cause):
    edit_config(target, **changes)
    assert cause in cli.error("--target", target, "--tp", 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden_size": 256}, "another target: it expects a hidden size of 256"),
        ({"vocab_size": 4096}, "another target: it expects a vocabulary size of 4096"),
        ({"num_target_layers": 36}, "another target: it expects a layer count"),
        ({"target_layer_ids": [0, 2, 5]}, "'target_layer_ids' takes whole numbers from -1 to 4"),
        ({"markov_head_type": "lstm"}, "is 'lstm', but must be vanilla, gated or rnn"),
        ({"markov_head_type": "rnn"}, "'markov_head.joint_proj.weight' is missing"),
        ({"architectures": ["MedusaModel"]}, "is MedusaModel, but a drafter must be"),
        ({"speculators_model_type": "mlp"}, "is 'mlp', but must be"),
        ({"dflash_config": {"use_swa": True}}, "'use_swa' is not supported"),
    ],
)
def test_drafter_that_does_not_fit(cli, drafter, changes, cause):
    edit_config(drafter, **changes)
    assert cause in cli.error("--drafter", drafter)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tp", 3], "3 ranks cannot split its 4 attention heads"),
        (["--tp", 2, "--devices", "0"], "--tp is 2, but --devices lists 1"),
        (["--prompt-ids", "1,2048"], "token id 2048 is out of range"),
        (["--prompt-ids=-1"], "token id -1 is out of range"),
        (["--prompt-ids", 2**40], f"token id {2**40} is out of range"),
        (["--prompt-ids", "1,x"], "not 'x'"),
        (["--prompt-ids", "1," * 1024], "too long: it has 1024 tokens"),
        (["--prompt-ids", "1," * 1000, "--max-tokens", 25], "can be at most 24"),
        (["--prompt", ""], "the prompt is empty"),
        (["--prompt", "a", "--prompt-ids", "1"], "only one of"),
        (["--prompt", "a", "--prompt", "b"], "only once"),
        (["--prompt-ids", "1", "--prompt-ids", "2"], "only once"),
        (["--prompts", "a.jsonl", "--prompts", "b.jsonl"], "only once"),
        (["--target", TINY_TARGET.parent], "and so is config.json"),
        (["--prompts", "absent.jsonl"], "cannot read absent.jsonl"),
        (["--draft-tokens", 8], "makes at most 7 drafts"),
        (["--drafter", "none", "--draft-tokens", 2], "needs a --drafter"),
        (["--temperature", "nan"], "temperature must be"),
        (["--top-p", 0], "top_p must be"),
        (["--target", "./absent"], "there is no folder './absent'"),
    ],
)
def test_bad_flags(cli, flags, cause):
    assert cause in cli.error(*flags)


@pytest.mark.parametrize(
    ("second_line", "cause"),
    [
        (b"class", "line 2, column 1"),
        (b'{"prompt": "a"}', 'line 2: each line must be one JSON object with "text"'),
        (b'{"prompt_ids": [1.5]}', 'line 2: "prompt_ids" must be a list of whole numbers'),
        (b'{"prompt_ids": [9999]}', "line 2: token id 9999"),
        (b'{"text": "\\ud800"}', "line 2: the text is not valid Unicode"),
        (b'{"text": "caf\xe9"}', "is not UTF-8"),
        pytest.param(b"[" * 100_000, "too deeply nested", id="nested"),
    ],
)
def test_bad_prompt_file_runs_nothing(cli, tmp_path, second_line, cause):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(b'{"text": "class"}\n' + second_line)
    assert cause in cli.error("--prompts", path)


@pytest.mark.parametrize(
    ("damaged", "module"),
    [("target", "lm_head"), ("drafter", "lm_head"), ("drafter", "confidence_head.proj")],
)
def test_nan_weights_fail_rather_than_print_nonsense(cli, tmp_path, pair, damaged, module):
    getattr(pair, damaged).weights[f"{module}.weight"][-1] = np.nan
    result = cli.run(
        *("generate", "--json", "--prompt-ids", 1),
        *("--target", pair.target.save(tmp_path / "target", np.float32)),
        *("--drafter", pair.drafter.save(tmp_path / "drafter", np.float32)),
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert f"the {damaged}'s outputs are NaN" in result.stderr


@pytest.mark.parametrize(("redirect", "cause"), [(">/dev/full", "No space"), (">&-", "is closed")])
def test_output_that_cannot_be_written(redirect, cause):
    script = f'"$0" -m draftgraph generate --backend cpu --max-tokens 1 {redirect}'
    result = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert cause in result.stderr.splitlines()[-1]
