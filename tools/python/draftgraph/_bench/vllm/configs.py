"""A shape as folders from which vLLM loads dummy weights."""

import json
from pathlib import Path

from draftgraph import _native


def write_configs(shape: _native.ModelShape, positions: int, folder: Path) -> tuple[str, str]:
    """Returns the target's folder and its DSpark drafter's."""
    shared = {
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "head_dim": shape.head_size,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "max_position_embeddings": positions,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "rope_parameters": {"rope_theta": 1e6, "rope_type": "default"},
        "vocab_size": shape.vocabulary,
    }
    target = {
        "architectures": ["Qwen3ForCausalLM"],
        "num_hidden_layers": shape.layers,
        "tie_word_embeddings": shape.tied_embeddings,
    }
    drafter = {
        "architectures": ["Qwen3DSparkModel"],
        "block_size": shape.drafts,
        "confidence_head_with_markov": True,
        "enable_confidence_head": True,
        "markov_head_type": "vanilla",
        "markov_rank": shape.markov_rank,
        "mask_token_id": 0,
        "num_hidden_layers": shape.draft_layers,
        "num_target_layers": shape.layers,
        "target_layer_ids": shape.taps,
        "tie_word_embeddings": False,
    }
    for name, config in (("target", target), ("drafter", drafter)):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(shared | config))
    return str(folder / "target"), str(folder / "drafter")
