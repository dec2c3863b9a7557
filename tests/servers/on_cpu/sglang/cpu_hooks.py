"""What SGLang lacks to verify drafts on a CPU, and to run two ranks there."""

from copy import copy

import torch


def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    backend = "sglang.srt.layers.attention.torch_native_backend.TorchNativeAttnBackend"
    HookRegistry.register(f"{backend}.forward_extend", _extend, HookType.AROUND)
    group = "sglang.srt.distributed.parallel_state.init_model_parallel_group"
    HookRegistry.register(group, _without_nccl, HookType.AROUND)


def _without_nccl(original, *args, **kwargs):
    return original(*args, **kwargs | {"use_pynccl": False, "use_custom_allreduce": False})


def _extend(original, self, q, k, v, layer, batch, *args, **kwargs):
    """PyTorch attention has no verify mode, so it is shown a round as a prefill."""
    if batch.forward_mode.is_target_verify():
        batch = copy(batch)
        batch.extend_prefix_lens = batch.seq_lens
        batch.extend_seq_lens = torch.full_like(batch.seq_lens, batch.spec_info.draft_token_num)
        batch.seq_lens = batch.extend_prefix_lens + batch.extend_seq_lens
    return original(self, q, k, v, layer, batch, *args, **kwargs)
