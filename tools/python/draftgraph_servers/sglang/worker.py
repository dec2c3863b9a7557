"""One rank's rounds in SGLang. Its own stages edit the logits, and our Verifier accepts."""

import logging
from collections import deque
from collections.abc import Callable
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import msgspec
import torch
from sglang.srt.arg_groups.model_override_base import resolving_view
from sglang.srt.configs.hybrid_arch import mambaish_config
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.managers.tp_worker import TpModelWorker
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.model_executor.forward_mode import CaptureHiddenMode
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo
from sglang.srt.sampling.verify_accept import BlockAccept
from sglang.srt.sampling.verify_rows import VerifyRows
from sglang.srt.speculative.base_spec_worker import BaseSpecWorker
from sglang.srt.speculative.draft_worker_common import make_draft_input_v2
from sglang.srt.speculative.spec_sampling_mask import SpeculativeSamplingMaskCapture
from sglang.srt.utils.device import async_h2d

from draftgraph import Batch, Verifier
from draftgraph_servers._loading import MAX_STEP_TOKENS, Target, refuse
from draftgraph_servers._monitor import Monitor
from draftgraph_servers._taps import Taps
from draftgraph_servers.sglang.pages import Pages
from draftgraph_servers.sglang.stand_in import read_choice
from draftgraph_servers.sglang.target import ask_for_taps, run_target

_log = logging.getLogger("sglang.draftgraph")

Publish = Callable[[torch.Tensor], None]


class Worker(BaseSpecWorker):
    def __init__(
        self, server_args: Any, gpu_id: int, nccl_port: int, target_worker: TpModelWorker
    ) -> None:
        super().__init__()
        self._target_worker, self._draft_worker = target_worker, None
        runner = self.model_runner = target_worker.model_runner
        if mambaish_config(runner.model_config) is not None:
            refuse(["targets with Mamba or linear-attention layers in SGLang"])
        arguments = resolving_view(server_args)
        chunk = arguments.chunked_prefill_size or -1
        whole = max(runner.model_config.context_len, arguments.max_prefill_tokens)
        if (chunk if chunk > 0 else whole) > MAX_STEP_TOKENS:
            refuse([f"prefills above {MAX_STEP_TOKENS} tokens; set --chunked-prefill-size"])
        choice = read_choice(arguments.speculative_draft_model_path)
        self._taps = Taps(choice.describe().taps)
        ask_for_taps(runner, self._taps.layers)
        requests = arguments.max_running_requests
        self._device = torch.device(
            target_worker.device, None if runner.device == "cpu" else gpu_id
        )
        target = Target(runner.model, self._device, runner.dtype)
        self._drafter = choice.load(
            target,
            get_parallel().tp_group.cpu_group,
            arguments.watchdog_timeout,
            _log,
            slots=requests + 1,  # SGLang's first is padding
            page_tokens=arguments.page_size,
        )
        spec = self._drafter.spec
        self._verifier = Verifier(
            self._drafter.rank,
            spec.vocabulary,
            spec.drafts,
            max_batch=requests,
            vocabulary_shard=target.vocabulary_shard(spec),
            joint_top_p=True,
        )
        self._drafts = torch.from_dlpack(self._drafter.outputs.checked_tokens)
        verdicts = self._verifier.outputs
        self._verdicts = [
            torch.from_dlpack(one)
            for one in (verdicts.tokens, verdicts.counts, verdicts.next_tokens, verdicts.faults)
        ]
        self._unread_faults: deque[torch.Tensor] = deque(maxlen=2)  # of the rounds in flight
        self._monitor = Monitor(self._drafter, _log)
        self._pages = Pages(self._drafter, arguments.page_size, target.drafter_dtype)
        self._pages.charge(runner)

    def alloc_memory_pool(self, **pools: Any) -> None:
        super().alloc_memory_pool(**pools)
        self._settings = pools["sampling_params_pool"].table
        tokens = self.token_to_kv_pool_allocator.size_full
        self._pages.allocate(tokens, self.req_to_token_pool.req_to_token)

    @property
    def last_shared_read_runner(self) -> SimpleNamespace:
        """The insert reads the block table after the target, so the scheduler waits for it all."""
        return SimpleNamespace(shared_read_done_event=None)

    def on_verify_complete_cpu(
        self, num_correct_drafts_per_req: list[int], batch_size: int = 0
    ) -> None:
        self._monitor.observe([drafts + 1 for drafts in num_correct_drafts_per_req])
        self._monitor.check()
        if self._unread_faults:
            self._monitor.count_verdicts(self._unread_faults.popleft().tolist())

    def dump_info_records(self) -> dict[str, object]:
        """It shows in /server_info."""
        return {"draftgraph_faults": self._monitor.faults()}

    def forward_batch_generation(
        self, batch: ScheduleBatch, on_publish: Publish | None = None, **unused: object
    ) -> GenerationBatchResult:
        self._pages.follow(batch.req_pool_indices)
        run = self._prefill if batch.forward_mode.is_extend() else self._decode
        result = run(batch, on_publish or (lambda lengths: None))
        result.logits_output.hidden_states = None  # or the scheduler would copy them to the host
        return result

    def _prefill(self, batch: ScheduleBatch, publish: Publish) -> GenerationBatchResult:
        slots, starts, tokens = batch.req_pool_indices, list(batch.prefix_lens), batch.input_ids
        offsets = [0, *accumulate(batch.extend_lens)]
        if any(request.sampling_params.sampling_seed is not None for request in batch.reqs):
            # SGLang withholds them beside any drafter, but its sampler draws the first token.
            info = batch.sampling_info
            info.sampling_seeds = self._settings.seeds(slots)
            info.facts = msgspec.structs.replace(info.facts, seeded=True)
        result = self.target_worker.forward_batch_generation(
            batch, capture_hidden_mode=CaptureHiddenMode.FULL
        )
        get_parallel().tp_group.broadcast(result.next_token_ids)  # each rank has drawn its own
        result.new_seq_lens = batch.seq_lens
        publish(batch.seq_lens)
        for slot, start in zip(batch.req_pool_indices_cpu.tolist(), starts, strict=True):
            self._drafter.release(slot)
            self._drafter.add(slot, cached=start)
        self._drafter.insert(
            self._taps.from_columns(result.logits_output.hidden_states[: offsets[-1]]),
            slots,
            async_h2d(starts, dtype=torch.int32, device=self._device),
            # An image's rows have ids beyond the vocabulary.
            tokens=tokens.clamp(0, self._drafter.spec.vocabulary - 1),
            offsets=async_h2d(offsets, dtype=torch.int32, device=self._device),
        )
        result.next_draft_input = make_draft_input_v2(
            bonus_tokens=result.next_token_ids, new_seq_lens=batch.seq_lens
        )
        return result

    def _requests(self, batch: ScheduleBatch, info: SamplingBatchInfo) -> Batch:
        slots, facts = batch.req_pool_indices, info.facts
        requests = Batch(slots, batch.seq_lens, batch.spec_info.bonus_tokens.view(-1))
        if facts.all_greedy:
            return requests
        is_cut = info.top_ks < info.vocab_size
        return requests._replace(
            temperatures=info.temperatures.view(-1) * (info.top_ks > 1),  # top-k 1 marks greedy
            seeds=self._settings.seeds(slots),
            top_k=info.top_ks * is_cut if facts.need_top_k else None,
            top_p=info.top_ps if facts.need_top_p else None,
            min_p=info.min_ps if facts.need_min_p else None,
        )

    def _decode(self, batch: ScheduleBatch, publish: Publish) -> GenerationBatchResult:
        count, state = len(batch.reqs), batch.spec_info
        if self._device.type == "cuda":  # the scheduler made it on another stream
            batch.seq_lens.record_stream(torch.cuda.current_stream())
        requests = self._requests(batch, batch.sampling_info)
        self._drafter.draft(requests)
        # The target has to run on something in place of a fault's drafts, which are -1.
        tokens = torch.cat([state.bonus_tokens.view(-1, 1), self._drafts[:count].clamp(min=0)], 1)
        stages = self.model_runner.sampling_pipeline.bind_verify(batch, VerifyRows.block(tokens))
        on_host = HostVerifyTree.from_block(tokens) if stages.needs_host_tree else None

        result = run_target(self.target_worker, batch, tokens)
        output = result.logits_output
        output.gather_vocab_shard()
        barrier = self.target_worker.sampling_barrier
        logits, info = stages.adjust(output, host_tree=on_host, barrier=barrier)
        proposal = self._drafter.outputs.proposal._replace(tokens=self._drafts)
        self._verifier.verify(requests, logits, proposal)
        accept = stages.commit(self._accept(count, batch.seq_lens), logits_output=output)
        publish(accept.new_seq_lens)

        slots, counts = requests.slots, accept.accept_lens
        taps = self._taps.from_columns(output.hidden_states[: tokens.numel()])
        self._drafter.insert(taps, slots, requests.positions, tokens=tokens, counts=counts)
        self.model_runner.ngram_embedding_manager.update_after_verify(
            verify_ids_2d=tokens, req_pool_indices=slots, accept_lens=counts
        )
        width = tokens.shape[1]
        masks = SpeculativeSamplingMaskCapture.from_logits(
            info,
            next_token_logits=logits,
            draft_input=state,
            draft_token_num=width,
            bs=count,
            greedy_mask=info.top_ks <= 1,
        )
        if masks is not None:
            output.sampling_mask_output = masks.build_output(
                accept_tokens=accept.tokens, accept_lens=counts
            )
        return GenerationBatchResult(
            logits_output=output,
            next_token_ids=accept.tokens.view(-1),
            accept_lens=counts,
            can_run_cuda_graph=result.can_run_cuda_graph,
            next_draft_input=make_draft_input_v2(
                bonus_tokens=accept.bonus_tokens, new_seq_lens=accept.new_seq_lens
            ),
            speculative_num_draft_tokens=width,
            new_seq_lens=accept.new_seq_lens,
        )

    def _accept(self, count: int, lengths: torch.Tensor) -> BlockAccept:
        """In copies, since the scheduler reads them while the next round runs."""
        tokens, counts, next_tokens, faults = (verdict[:count] for verdict in self._verdicts)
        self._unread_faults.append(faults.to("cpu", non_blocking=True, copy=True))
        return BlockAccept(
            tokens=tokens.clamp(min=0).long(),
            accept_lens=counts.clone(),
            num_correct_drafts=counts - 1,
            bonus_tokens=next_tokens.long(),
            new_seq_lens=lengths + counts,
        )
