"""A stand-in attention layer, for which vLLM allocates, shares and moves the drafter's pages.

It is one layer for all of the drafter's, so that they have one block table however vLLM groups the
layers of a hybrid target.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import AttentionBackend, AttentionCGSupport, AttentionMetadataBuilder
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayerConfig

from draftgraph import Drafter, Error

LAYER_NAME = "draftgraph.layers.0.pages"


class _NoMetadata(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Backend(AttentionBackend):
    """It takes any block size, and costs a step nothing."""

    @staticmethod
    def get_name() -> str:
        return "DRAFTGRAPH"

    @staticmethod
    def get_impl_cls() -> type:
        return object

    @staticmethod
    def get_builder_cls() -> type[AttentionMetadataBuilder]:
        return _NoMetadata

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True


class Pages(torch.nn.Module, AttentionLayerBase):
    def __init__(self, dtype: torch.dtype, on_bound: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self._dtype = dtype
        self._on_bound = on_bound
        self._widths: list[int] = []

    def size_for(self, drafter: Drafter) -> None:
        self._widths = [layer.kv_heads * layer.head_size for layer in drafter.page_layers]

    def get_attn_backend(self) -> type[AttentionBackend]:
        return _Backend

    def get_kv_cache_config(self, vllm_config: VllmConfig) -> KVCacheLayerConfig:
        """With one head, no layout splits a page."""
        spec = AttentionSpec(
            block_size=vllm_config.cache_config.block_size,
            num_kv_heads=1,
            head_size=sum(self._widths),
            dtype=self._dtype,
        )
        return FullAttentionManager.layer_config(spec)

    def bind_kv_cache(self, kv_cache: torch.Tensor) -> None:
        super().bind_kv_cache(kv_cache)
        self._on_bound(kv_cache)

    def by_layer(self, block_size: int) -> list[torch.Tensor]:
        """vLLM's view is [blocks, 1, tokens, values], in blocks that may be parts of a page."""
        view = self.kv_cache
        if view.shape[2] != block_size and not view.is_contiguous():
            raise Error("draftgraph needs whole KV blocks; set VLLM_KV_CACHE_LAYOUT to LBNHC")
        pages = view.view(-1, block_size * view.shape[3])
        return list(pages.split([2 * block_size * width for width in self._widths], dim=1))
