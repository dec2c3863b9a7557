"""Small models of other people's design, with random weights and two labels for each token."""

from typing import Any

import torch
import transformers

VOCABULARY = 1000
HEADS = 4


def _config(family: str, hidden: int, layers: int) -> Any:
    # Each library's defaults give weights so small that attention would hardly show in the output.
    common = {"vocab_size": VOCABULARY, "num_labels": 2, "initializer_range": 0.1}
    sizes = {"hidden_size": hidden, "num_attention_heads": HEADS, "num_hidden_layers": layers}
    own: dict[str, dict[str, Any]] = {
        "bert": {"intermediate_size": 4 * hidden},
        "roberta": {"intermediate_size": 4 * hidden},
        "t5": {"d_ff": 4 * hidden, "d_kv": hidden // HEADS},
        "distilbert": {"hidden_dim": 4 * hidden},
        "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    }
    return transformers.AutoConfig.for_model(family, **common, **sizes, **own[family])


def build(family: str, device: torch.device, hidden: int = 64, layers: int = 1) -> torch.nn.Module:
    """Without dropout, so that two runs can be compared."""
    config = _config(family, hidden, layers)
    return transformers.AutoModelForTokenClassification.from_config(config).to(device).eval()


def random_ids(device: torch.device, batch: int = 4, tokens: int = 32) -> torch.Tensor:
    return torch.randint(VOCABULARY, (batch, tokens), device=device)
