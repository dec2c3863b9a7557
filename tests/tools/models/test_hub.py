"""Real weights give the greedy output of transformers. These fetch about 1.2 GB the first time."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The lighthouse keeper opened the door and"
TOKENS = 32
FLAGS = "--prompt", PROMPT, "--max-tokens", TOKENS


def fetch(name, file):
    try:
        return hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"the hub does not give {name}: {error}")


def greedy_tokens(name):
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
    return tokens[0, prompt.input_ids.shape[1] :].tolist()


def test_gpt2_and_its_drafter_by_name(cli):
    target, drafter = "openai-community/gpt2", "distilbert/distilgpt2"
    fetch(target, "config.json")  # skips where there is no hub
    (record,) = cli.records("--target", target, "--drafter", f"{drafter}@main", "--tp", 2, *FLAGS)
    assert record["output_ids"] == greedy_tokens(target)
    assert record["mean_accepted_length"] > 2


def test_a_llama_from_a_folder(cli, tmp_path):
    for file in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        (tmp_path / file).symlink_to(fetch("HuggingFaceTB/SmolLM2-135M-Instruct", file))
    (record,) = cli.records("--target", tmp_path, "--drafter", "ngram", "--tp", 3, *FLAGS)
    assert record["output_ids"] == greedy_tokens(tmp_path)
