"""The target's pass over a round's anchors and drafts."""

import torch
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.managers.tp_worker import TpModelWorker
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.speculative.dflash_info import DFlashVerifyInput
from sglang.srt.speculative.dspark_components.dspark_planner import alloc_verify_window


def run_target(
    worker: TpModelWorker, batch: ScheduleBatch, tokens: torch.Tensor
) -> GenerationBatchResult:
    """`tokens` is [requests, drafts + 1]."""
    requests, width = tokens.shape
    state, runner = batch.spec_info, worker.model_runner
    lengths, total = batch.seq_lens_cpu, batch.seq_lens_sum
    window = alloc_verify_window(
        batch=batch,
        bs=requests,
        device=worker.device,
        verify_num_draft_tokens=width,
        block_pos_offsets=torch.arange(width, device=tokens.device),
        model_runner=runner,
        seq_lens_cpu=state.nxt_kv_lens_cpu if lengths is None else lengths,
    )
    rows = DFlashVerifyInput(
        draft_token=tokens.view(-1),
        positions=window.positions_2d.reshape(-1),
        draft_token_num=width,
        iteration_ids=window.iteration_ids,
        live_seq_lens_cpu=lengths,
    )
    batch.out_cache_loc = window.verify_cache_loc
    # Most attention backends plan from host lengths that include these rows.
    backend = runner.attn_backend
    adds_rows = hasattr(backend, "make_forward_metadata_from_raw_verify")
    if getattr(backend, "needs_cpu_seq_lens", True) and not adds_rows:
        batch.seq_lens_cpu = state.nxt_kv_lens_cpu if lengths is None else lengths + width
        batch.seq_lens_sum = int(batch.seq_lens_cpu.sum())
    forward_batch, _ = rows.prepare_for_verify(batch, worker)
    batch.seq_lens_cpu, batch.seq_lens_sum = lengths, total
    forward_batch.mark_forward_metadata_ready()
    return worker.forward_batch_generation(batch=None, forward_batch=forward_batch, is_verify=True)
