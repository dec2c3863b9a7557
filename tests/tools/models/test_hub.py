"""Real weights, by name. These fetch about 1.2 GB the first time."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The lighthouse keeper opened the door and"
TOKENS = 32


@pytest.mark.parametrize(
    ("target", "drafter", "ranks"),
    [
        ("openai-community/gpt2", "distilbert/distilgpt2", 2),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "ngram", 3),
    ],
)
def test_greedy_output_equals_that_of_transformers(cli, target, drafter, ranks):
    try:
        hf_hub_download(target, "config.json")
    except OSError as error:
        pytest.skip(f"the hub does not give {target}: {error}")
    flags = "--prompt", PROMPT, "--max-tokens", TOKENS, "--tp", ranks
    (record,) = cli.records("--target", target, "--drafter", drafter, *flags)
    prompt = AutoTokenizer.from_pretrained(target)(PROMPT, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    expected = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
    assert record["output_ids"] == expected[0, prompt.input_ids.shape[1] :].tolist()
    assert drafter == "ngram" or record["mean_accepted_length"] > 2
