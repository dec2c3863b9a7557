"""One rank's drafter, in vLLM's GPU model runner. vLLM verifies."""

from typing import Any

import torch
from vllm import envs
from vllm.config import CUDAGraphMode, VllmConfig
from vllm.distributed import get_tp_group
from vllm.logger import init_logger
from vllm.v1.core.sched.output import NewRequestData
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.spec_decode.speculator import DraftModelSpeculator

from draftgraph import TargetStep
from draftgraph_servers._loading import MAX_REQUESTS, MAX_STEP_TOKENS, Target, refuse
from draftgraph_servers._monitor import Monitor
from draftgraph_servers._taps import Taps
from draftgraph_servers.vllm.config import choice_of
from draftgraph_servers.vllm.pages import LAYER_NAME, Pages

_log = init_logger("vllm.draftgraph")
_STEPS_PER_SAMPLE = 8  # of the accepted lengths, which have to be copied to the host


class Speculator(DraftModelSpeculator):
    def __init__(self, vllm_config: VllmConfig, device: torch.device) -> None:
        super().__init__(vllm_config, device)
        if self.max_num_reqs > MAX_REQUESTS:
            refuse([f"--max-num-seqs above {MAX_REQUESTS}"])
        if self.max_num_tokens > MAX_STEP_TOKENS:
            refuse([f"--max-num-batched-tokens above {MAX_STEP_TOKENS}"])
        loading = self.speculative_config.draft_load_config or vllm_config.load_config
        self._choice = choice_of(self.speculative_config, loading.load_format == "dummy")
        self._attached: tuple[int, ...] = ()
        self._has_graphs = False
        self._steps = 0
        self._lengths = torch.zeros(0, dtype=torch.int32)

    def load_draft_model(
        self, target_model: torch.nn.Module, target_attn_layer_names: set[str]
    ) -> torch.nn.Module:
        self._target = Target(target_model, self.device, self.dtype)
        self._taps = Taps(self._choice.describe().taps)
        if layers := self._taps.layers:
            target_model.set_aux_hidden_state_layers(tuple(layer + 1 for layer in layers))
        pages = Pages(self._target.drafter_dtype, self._attach)
        self.vllm_config.compilation_config.static_forward_context[LAYER_NAME] = pages
        return pages

    def draft_logits_spec(self, vllm_config: VllmConfig) -> tuple[torch.dtype, float]:
        """Rounded to 16 bits, they would not be the q that the drafts were drawn from."""
        return torch.float32, 0.0

    def load_model(self, target_model: torch.nn.Module) -> None:
        super().load_model(target_model)
        group = get_tp_group()
        q: dict[str, Any] = {"distribution": "none"}
        if self.draft_logits is not None:
            form = "dense" if group.world_size == 1 else "top32"
            q = {"distribution": form, "logits": self.draft_logits.values}
        self.drafter = self._choice.load(
            self._target,
            group.cpu_group,
            envs.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS,
            _log,
            slots=self.max_num_reqs,
            page_tokens=self.vllm_config.cache_config.block_size,
            filler_token=0,  # vLLM's sampler takes -1 for no draft, but its target cannot embed it
            **q,
        )
        self.model.size_for(self.drafter)
        self.monitor = Monitor(self.drafter, _log)
        self._drafts = torch.from_dlpack(self.drafter.outputs.checked_tokens)

    def _attach(self, kv_cache: torch.Tensor) -> None:
        """vLLM may bind a throwaway cache first, and binds a growing one again when it is final."""
        groups = self.kv_cache_config.kv_cache_groups
        index = next(i for i, group in enumerate(groups) if LAYER_NAME in group.layer_names)
        size = groups[index].block_size
        table = self.block_tables.block_tables[index].gpu[:, : -(-self.max_model_len // size)]
        place = (kv_cache.data_ptr(), *kv_cache.stride(), table.data_ptr())
        if place == self._attached:
            return
        for slot in range(self.max_num_reqs if self._attached else 0):
            self.drafter.release(slot)
        self.drafter.attach_pages(self.model.by_layer(size), table, page_tokens=size)
        self._attached, self._needs_capture = place, True
        if self._has_graphs:
            self.capture()

    def init_cudagraph_manager(self, cudagraph_mode: CUDAGraphMode) -> None:
        """vLLM counts what capture() takes, but calls it only if the target has graphs too."""
        if cudagraph_mode is CUDAGraphMode.NONE:
            self._has_graphs = self.speculative_config.enforce_eager is False

    def capture(self) -> None:
        if self._needs_capture and not self.speculative_config.enforce_eager:
            self.drafter.capture_proposals()
            self._has_graphs, self._needs_capture = True, False

    def add_request(self, req_index: int, new_req_data: NewRequestData) -> None:
        """No hook tells of a preemption, so a slot is released only when it is taken again."""
        self.drafter.release(req_index)
        self.drafter.add(req_index, cached=new_req_data.num_computed_tokens)

    def propose(
        self,
        input_batch: InputBatch,
        attn_metadata: object,
        slot_mappings: object,
        last_hidden_states: torch.Tensor,
        aux_hidden_states: list[torch.Tensor] | None,
        num_sampled: torch.Tensor,
        num_rejected: torch.Tensor,
        last_sampled: torch.Tensor,
        next_prefill_tokens: torch.Tensor,
        temperature: torch.Tensor,
        seeds: torch.Tensor,
        dummy_run: bool = False,
        **unused: object,
    ) -> torch.Tensor:
        requests = input_batch.num_reqs
        if dummy_run:
            return self.draft_tokens[:requests]
        is_sampled = self.draft_logits is not None
        step = TargetStep(
            self._taps.from_list(aux_hidden_states),
            input_batch.input_ids,
            input_batch.positions[: input_batch.num_tokens],
            input_batch.idx_mapping,
            input_batch.query_start_loc[: requests + 1],
            last_sampled,
            num_rejected,
            num_sampled,
            temperature if is_sampled else None,
            seeds if is_sampled else None,
            is_decode=not input_batch.has_prefill,
        )
        self.drafter.propose(step)
        if not self.block_tables.redirect_writes_to_null_block:  # as in the warm-up
            self._watch(input_batch, num_sampled)
        return self._drafts[:requests]

    def _watch(self, batch: InputBatch, num_sampled: torch.Tensor) -> None:
        self.monitor.check()
        if batch.has_prefill or batch.num_draft_tokens == 0:
            return
        self._steps += 1
        if self._steps % _STEPS_PER_SAMPLE == 0:
            self.monitor.observe(self._lengths.tolist())  # that copy ended several steps ago
            self._lengths = num_sampled.to("cpu", non_blocking=True, copy=True)

    def reset_state(self) -> None:
        self.monitor.reset()

    def shutdown(self) -> None:
        if hasattr(self, "monitor") and (faults := self.monitor.faults()):
            _log.warning("draftgraph: the faults of this run were %s", faults)
        super().shutdown()
