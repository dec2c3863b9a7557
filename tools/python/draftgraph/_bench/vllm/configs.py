"""A plan's models as folders from which vLLM loads dummy weights."""

import json
from pathlib import Path

from draftgraph._bench.vllm.plan import Plan


def _drafter_keys(plan: Plan) -> dict[str, object]:
    shape = plan.shape
    if shape.method == "eagle3":
        return {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": shape.draft_vocabulary,
            "eagle_aux_hidden_state_layer_ids": [tap + 1 for tap in plan.taps],  # their inputs
            "model_type": "llama",
        }
    block = {"mask_token_id": 0, "target_layer_ids": plan.taps}
    if shape.method == "dflash":
        return {
            "architectures": ["DFlashDraftModel"],
            "block_size": shape.drafts + 1,
            "dflash_config": block,
            "num_target_layers": plan.target_layers,
        }
    return {
        "architectures": ["Qwen3DSparkModel"],
        "block_size": shape.drafts,
        "confidence_head_with_markov": True,
        "enable_confidence_head": True,
        "markov_head_type": "vanilla",
        "markov_rank": shape.markov_rank,
        "num_target_layers": plan.target_layers,
        **block,
    }


def write_configs(plan: Plan, folder: Path) -> tuple[str, str]:
    """Returns the target's folder and its drafter's."""
    shape = plan.shape
    shared = {
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "head_dim": shape.head_size,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "max_position_embeddings": plan.max_length,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "rope_parameters": {"rope_theta": 1e6, "rope_type": "default"},
        "vocab_size": shape.vocabulary,
    }
    target = {
        "architectures": ["Qwen3ForCausalLM"],
        "num_hidden_layers": plan.target_layers,
        "tie_word_embeddings": shape.tied_embeddings,
    }
    drafter = {
        "num_hidden_layers": shape.draft_layers,
        "tie_word_embeddings": False,
        **_drafter_keys(plan),
    }
    for name, config in (("target", target), ("drafter", drafter)):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(shared | config))
    return str(folder / "target"), str(folder / "drafter")
