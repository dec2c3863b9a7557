"""SGLang's PyTorch attention has no verify mode, so this presents a round to it as a prefill."""

from copy import copy

import torch


def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    backend = "sglang.srt.layers.attention.torch_native_backend.TorchNativeAttnBackend"
    HookRegistry.register(f"{backend}.forward_extend", _extend, HookType.AROUND)


def _extend(original, self, q, k, v, layer, batch, *args, **kwargs):
    if batch.forward_mode.is_target_verify():
        batch = copy(batch)
        batch.extend_prefix_lens = batch.seq_lens
        batch.extend_seq_lens = torch.full_like(batch.seq_lens, batch.spec_info.draft_token_num)
        batch.seq_lens = batch.extend_prefix_lens + batch.extend_seq_lens
    return original(self, q, k, v, layer, batch, *args, **kwargs)
