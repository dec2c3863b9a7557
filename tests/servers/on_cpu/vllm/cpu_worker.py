"""The worker and the attention of cpu_platform.py."""

from contextlib import nullcontext
from itertools import pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.triton_utils import tl, tldevice
from vllm.v1.attention.backends import triton_attn
from vllm.v1.worker import cpu_worker, gpu_worker

tldevice.log1p = lambda value: tl.log(value + 1)  # the interpreter has no libdevice


class Worker(cpu_worker.CPUWorker):
    __init__ = gpu_worker.Worker.__init__  # the CPU worker's own calls a compiled op

    def _maybe_get_memory_pool_context(self, *args, **kwargs):
        return nullcontext()


class Attention(triton_attn.TritonAttentionImpl):
    """A cache is [blocks, heads, tokens, K and then V]."""

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        (rows,) = torch.where(slot_mapping >= 0)
        slots, size = slot_mapping[rows], kv_cache.shape[2]
        kv_cache[slots // size, :, slots % size] = torch.cat([key[rows], value[rows]], dim=-1)

    def forward(self, layer, query, key, value, kv_cache, metadata, output, **unused):
        output.zero_()
        if metadata is None:
            return output
        runs = pairwise(metadata.query_start_loc.tolist())
        for (first, end), length, table in zip(
            runs, metadata.seq_lens.tolist(), metadata.block_table, strict=False
        ):
            if first == end or length == 0:
                continue
            blocks = kv_cache[table[: -(-length // kv_cache.shape[2])].long()]
            keys, values = blocks.movedim(1, 0).flatten(1, 2)[:, :length].float().chunk(2, dim=-1)
            sees = torch.ones(end - first, length, dtype=torch.bool).tril(length - end + first)
            if self.sliding_window[0] >= 0:
                sees = sees.triu(length - end + first - self.sliding_window[0])
            queries = query[first:end].float().movedim(1, 0)
            output[first:end] = scaled_dot_product_attention(
                queries, keys, values, sees, scale=self.scale, enable_gqa=True
            ).movedim(0, 1)
        return output


class Backend(triton_attn.TritonAttentionBackend):
    @staticmethod
    def get_impl_cls():
        return Attention
