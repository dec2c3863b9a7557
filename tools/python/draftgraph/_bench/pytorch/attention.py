"""PyTorch's ways to attend, and the choice of the fastest at a shape.

Queries are [batch, tokens, heads, size], keys and values [batch, capacity, KV heads, size], and the
result is [batch x tokens, heads x size]. A kernel with no mask reads exactly the live keys, which
stands in for one that takes its lengths from the device.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from draftgraph._bench.pytorch.timing import time_step

_TOLERANCE = 0.02


class Visible(NamedTuple):
    """Which keys the new tokens see, in the forms that different kernels take."""

    keys: int
    causal: bool
    bias: Tensor  # [batch, 1, tokens x query heads of a KV head, capacity]


Kernel = Callable[[Tensor, Tensor, Tensor, Visible], Tensor]


def _fold(queries: Tensor, keys: Tensor) -> Tensor:
    """Makes a KV head's query heads the rows of one head, so that its keys are read once."""
    return torch.unflatten(queries, 2, (keys.shape[2], -1)).transpose(1, 2).flatten(2, 3)


def _to_rows(attended: Tensor, queries: Tensor) -> Tensor:
    return attended.transpose(1, 2).reshape(queries.shape[0] * queries.shape[1], -1)


def _unfold(attended: Tensor, queries: Tensor) -> Tensor:
    return _to_rows(torch.unflatten(attended, 2, (queries.shape[1], -1)), queries)


def _by_head(cached: Tensor, count: int) -> Tensor:
    return cached[:, :count].transpose(1, 2)


def matmul(queries: Tensor, keys: Tensor, values: Tensor, visible: Visible) -> Tensor:
    products = _fold(queries, keys) @ keys.permute(0, 2, 3, 1)
    scores = torch.add(visible.bias, products, alpha=queries.shape[-1] ** -0.5)
    return _unfold(scores.softmax(-1) @ values.transpose(1, 2), queries)


def flash(queries: Tensor, keys: Tensor, values: Tensor, visible: Visible) -> Tensor:
    # Called directly, it aligns its causal mask to the last key rather than the first.
    attended = torch.ops.aten._scaled_dot_product_flash_attention(
        queries.transpose(1, 2),
        _by_head(keys, visible.keys),
        _by_head(values, visible.keys),
        0.0,
        visible.causal,
    )[0]
    return _to_rows(attended, queries)


def flash_folded(queries: Tensor, keys: Tensor, values: Tensor, visible: Visible) -> Tensor:
    attended = torch.ops.aten._scaled_dot_product_flash_attention(
        _fold(queries, keys), _by_head(keys, visible.keys), _by_head(values, visible.keys)
    )[0]
    return _unfold(attended, queries)


def cudnn(queries: Tensor, keys: Tensor, values: Tensor, visible: Visible) -> Tensor:
    # Its own causal mask is aligned to the first key, which suits only a whole prompt.
    masked = visible.causal and queries.shape[1] != visible.keys
    count = keys.shape[1] if masked else visible.keys
    bias = visible.bias[:, :, :: queries.shape[2] // keys.shape[2]] if masked else None
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attended = scaled_dot_product_attention(
            queries.transpose(1, 2),
            _by_head(keys, count),
            _by_head(values, count),
            bias,
            is_causal=visible.causal and not masked,
            enable_gqa=True,
        )
    return _to_rows(attended, queries)


def cudnn_folded(queries: Tensor, keys: Tensor, values: Tensor, visible: Visible) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attended = scaled_dot_product_attention(
            _fold(queries, keys), keys.transpose(1, 2), values.transpose(1, 2), visible.bias
        )
    return _unfold(attended, queries)


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def choose_kernel(queries: Tensor, caches: list[tuple[Tensor, Tensor]], visible: Visible) -> Kernel:
    """The fastest of those that run here and are right, over one cache after another."""
    keys, values = caches[0]
    in_fp32 = visible._replace(bias=visible.bias.float())
    expected = matmul(queries.float(), keys.float(), values.float(), in_fp32)

    def is_right(kernel: Kernel) -> bool:
        try:
            return relative_error(kernel(queries, keys, values, visible), expected) < _TOLERANCE
        except RuntimeError:  # not for this device or shape
            return False

    def attend_to_all(kernel: Kernel) -> tuple[Tensor, ...]:
        return tuple(kernel(queries, *cache, visible) for cache in caches)

    def time_of(kernel: Kernel) -> float:
        step = partial(attend_to_all, kernel)
        return time_step(step, queries.device.type, in_graph=True, budget_ms=10)[0]

    kernels: list[Kernel] = [matmul, flash, cudnn, cudnn_folded]
    if not visible.causal:  # folded rows would need a mask
        kernels.append(flash_folded)
    return min(filter(is_right, kernels), key=time_of, default=matmul)
