"""The drafter's K and V, at the same token indices as the target's, as SGLang's drafters have."""

import torch
from sglang.srt.mem_cache.draft_kv_budget import resolve_dflash_draft_cell_size
from sglang.srt.model_executor.model_runner import ModelRunner

from draftgraph import Drafter


class Pages:
    def __init__(self, drafter: Drafter, page_size: int, dtype: torch.dtype) -> None:
        self._drafter = drafter
        self._page_size = page_size
        self._dtype = dtype
        self._widths = [2 * layer.kv_heads * layer.head_size for layer in drafter.page_layers]

    def charge(self, runner: ModelRunner) -> None:
        """SGLang budgets in layers of the stand-in's size."""
        taps = runner.spec_aux_config
        layer_bytes = resolve_dflash_draft_cell_size(
            draft_model_config=taps.draft_model_config,
            draft_num_layers=1,
            attn_tp_size=self._drafter.rank.world_size,
        )
        taps.dflash_draft_num_layers = -(-sum(self._widths) * self._dtype.itemsize // layer_bytes)

    def allocate(self, tokens: int, req_to_token: torch.Tensor) -> None:
        count = tokens // self._page_size + 1  # SGLang's first page is padding
        pools = [
            req_to_token.new_zeros((count, self._page_size * width), dtype=self._dtype)
            for width in self._widths
        ]
        self._req_to_token = self._table = req_to_token
        if self._page_size > 1:
            self._table = req_to_token[:, :: self._page_size].clone()
        self._drafter.attach_pages(pools, self._table)

    def follow(self, slots: torch.Tensor) -> None:
        """With pages of one token, SGLang's own table is the block table."""
        if self._page_size > 1:
            self._table[slots] = self._req_to_token[:, :: self._page_size][slots] // self._page_size
