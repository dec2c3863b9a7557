"""The target's taps, and its pass over a round's anchors and drafts."""

import torch
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.managers.tp_worker import TpModelWorker
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.speculative.dflash_info import DFlashVerifyInput
from sglang.srt.speculative.dspark_components.dspark_planner import alloc_verify_window

from draftgraph_servers._loading import refuse


def ask_for_taps(runner: ModelRunner, layers: list[int]) -> None:
    """SGLang's models have a hook for each of its own drafters, or only some. Both count alike."""
    config, model = runner.spec_aux_config, runner.model
    config.dflash_use_aux_hidden_state = False
    if not layers:
        return
    if layers[-1] == runner.model_config.num_hidden_layers - 1:  # it takes the next layer's input
        refuse([f"a tap on the target's last layer, {layers[-1]}, in SGLang"])
    if hasattr(model, "set_dflash_layers_to_capture"):
        config.dflash_use_aux_hidden_state, config.dflash_target_layer_ids = True, layers
    elif hasattr(model, "set_eagle3_layers_to_capture"):
        config.eagle_use_aux_hidden_state, config.eagle_aux_hidden_state_layer_ids = True, layers
    else:
        refuse([f"a drafter with taps for {type(model).__name__}: SGLang cannot return them"])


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
