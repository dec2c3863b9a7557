"""Starts a plan's engine on dummy weights, in this process."""

import os
from pathlib import Path
from typing import Any

from draftgraph._bench.vllm.configs import write_configs
from draftgraph._bench.vllm.plan import Plan

_ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that its speculator is within reach
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def _speculative_config(plan: Plan, drafter: str) -> dict[str, object]:
    return {
        "method": "draftgraph" if plan.is_ours else plan.shape.method,
        "model": drafter,
        "num_speculative_tokens": plan.shape.drafts,
        "draft_sample_method": "greedy" if plan.rows[0].is_greedy else "probabilistic",
        # Every draft is kept, so that both drafters insert as many rows as our own rows do.
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": plan.width,
    }


def _keep_eagles_own_head() -> None:
    """vLLM learns of that head as it reads a checkpoint. With dummy weights it would draft with the
    target's instead, which is nearly five times as large."""
    from vllm.model_executor.models.llama_eagle3 import Eagle3LlamaForCausalLM

    Eagle3LlamaForCausalLM.has_own_lm_head = True


def start_engine(plan: Plan, folder: Path) -> Any:
    """`folder` takes the configs, and must outlast the engine."""
    os.environ.update(_ENVIRONMENT)
    if plan.device is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = (
            visible.split(",")[plan.device] if visible else str(plan.device)
        )
    import vllm

    if plan.shape.method == "eagle3":
        _keep_eagles_own_head()
    target, drafter = write_configs(plan, folder)
    return vllm.LLM(
        target,
        compilation_config={
            "cudagraph_capture_sizes": sorted({row.batch * plan.width for row in plan.rows})
        },
        enable_prefix_caching=False,
        enforce_eager=plan.device is None,
        gpu_memory_utilization=0.1,  # only a check, since the next line sizes the cache
        kv_cache_memory_bytes=plan.kv_bytes,
        load_format="dummy",
        max_model_len=plan.max_length,
        max_num_batched_tokens=plan.step_tokens,
        max_num_seqs=plan.max_batch,
        skip_tokenizer_init=True,
        speculative_config=_speculative_config(plan, drafter) if plan.has_drafter else None,
    ).llm_engine
