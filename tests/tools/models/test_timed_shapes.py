"""Large batches and long prompts match transformers, with qwen3-4b's layers on a GPU."""

import pytest
import torch
import transformers

from draftgraph import Engine, RankGroup

VOCABULARY = 512
NEW_TOKENS = 6
SIZES = {
    "cpu": {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "head_dim": 64},
    "cuda": {
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
}


def make(folder, device):
    """Saves and returns a model whose values bf16 holds exactly."""
    config = transformers.Qwen3Config(
        vocab_size=VOCABULARY, num_hidden_layers=2, **({"num_key_value_heads": 1} | SIZES[device])
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.Qwen3ForCausalLM(config).requires_grad_(False)
    for key, values in model.named_parameters():
        if values.dim() == 2:
            values.normal_(0, values.shape[1] ** -0.5 * (3 if "lm_head" in key else 1))
        values.copy_(values.bfloat16())
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("batch", [13, 128])
def test_greedy_tokens_are_the_likeliest(device, batch, tmp_path, virtual_devices):
    model = make(tmp_path, device)
    longest, usual = (300, 20) if device == "cpu" else (5000, 700)
    random = torch.Generator().manual_seed(batch)
    lengths = [longest, *torch.randint(1, usual, (batch - 1,), generator=random).tolist()]
    prompts = [torch.randint(VOCABULARY, (n,), generator=random).tolist() for n in lengths]
    group = virtual_devices.group([0]) if device == "cpu" else RankGroup([0])
    outputs = {}
    with Engine(
        group, tmp_path, "ngram", max_batch=batch, max_context=longest + 64, draft_tokens=7
    ) as engine:
        for prompt in prompts:
            outputs[engine.submit(prompt, max_tokens=NEW_TOKENS)] = []
        while not engine.idle:
            for progress in engine.step():
                outputs[progress.request] += progress.tokens
    for prompt, output in zip(prompts, outputs.values(), strict=True):
        text = torch.tensor([prompt + output], device=device)
        logits = model(text).logits[0, len(prompt) - 1 : -1]
        assert logits.std() > 2
        assert (logits.amax(-1) - logits[range(NEW_TOKENS), output]).max() < 0.25
