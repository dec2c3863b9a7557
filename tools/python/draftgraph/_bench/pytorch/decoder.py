"""What the target and the drafter share: random weights, one layer, and the argmax.

Every shape is static. QKV is one product, as are gate and up.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from draftgraph import _native
from draftgraph._bench.pytorch import attention

EPSILON = 1e-6
VOCABULARY_TILE = 128
_ROPE_THETA = 1e6
_CAPACITY_STEP = 16
_CACHES_TIMED = 16  # together larger than L2, as a model's layers are

Function = TypeVar("Function", bound=Callable[..., object])


class Wrap(Protocol):
    """torch.compile, or nothing."""

    def __call__(self, function: Function, /) -> Function: ...


def normal(*size: int, deviation: float = 0.02) -> Tensor:
    return torch.empty(size).normal_(std=deviation)


def gain(size: int) -> Tensor:
    return 1 + normal(size, deviation=0.1)


def norm(values: Tensor, weight: Tensor | None) -> Tensor:
    return rms_norm(values, (values.shape[-1],), weight, EPSILON)


def rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)


def in_tiles(logits: Tensor) -> Tensor:
    """A reduction in two stages spreads one long row over the whole GPU."""
    return torch.unflatten(logits, -1, (-1, VOCABULARY_TILE))


def argmax(logits: Tensor) -> Tensor:
    bests, places = in_tiles(logits).max(-1)
    tile = bests.argmax(-1, keepdim=True)
    return torch.add(places.gather(-1, tile), tile, alpha=VOCABULARY_TILE).squeeze(-1)


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    head_gains: Tensor | None  # for each query head, then each key head
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


def random_layer(shape: _native.ModelShape) -> Layer:
    size = shape.head_size
    gains = torch.cat([gain(size).expand(count, -1) for count in (shape.heads, shape.kv_heads)])
    return Layer(
        gain(shape.hidden),
        normal((shape.heads + 2 * shape.kv_heads) * size, shape.hidden),
        gains if shape.normed_heads else None,
        normal(shape.hidden, shape.heads * size),
        gain(shape.hidden),
        normal(2 * shape.mlp, shape.hidden),
        normal(shape.hidden, shape.mlp),
    )


class Placed(NamedTuple):
    """Where a pass's tokens stand."""

    slots: Tensor  # [batch, 1]
    positions: Tensor  # [batch, tokens]
    cos: Tensor
    signed_sin: Tensor


class Context:
    """Random K and V for `batch` requests, each about to run `tokens` more tokens."""

    def __init__(
        self,
        shape: _native.ModelShape,
        layers: int,
        batch: int,
        length: int,
        tokens: int,
        causal: bool,
    ) -> None:
        keys = length + tokens
        capacity = -(-keys // _CAPACITY_STEP) * _CAPACITY_STEP
        cache_size = (batch, capacity, 2 * shape.kv_heads, shape.head_size)  # K heads, then V heads
        self.caches = normal(layers, *cache_size, deviation=1)
        self.slots = torch.arange(batch)[:, None]
        self.rope = self._rope_table(capacity, shape.head_size)

        last_seen = torch.arange(length, keys) if causal else torch.full((tokens,), keys - 1)
        by_folded_row = last_seen.repeat_interleave(shape.heads // shape.kv_heads)[:, None]
        bias = torch.zeros(batch, 1, len(by_folded_row), capacity)
        bias.masked_fill_(torch.arange(capacity) > by_folded_row, -torch.inf)
        self.visible = attention.Visible(keys, causal and tokens > 1, bias)
        self.attend = attention.choose_kernel(
            normal(batch, tokens, shape.heads, shape.head_size, deviation=1),
            [normal(*cache_size, deviation=1).chunk(2, 2) for _ in range(_CACHES_TIMED)],
            self.visible,
        )

    @staticmethod
    def _rope_table(capacity: int, head_size: int) -> Tensor:
        """[position, cos or sin, 1, size], with the sines signed so that rotate() only rolls."""
        frequencies = _ROPE_THETA ** (-torch.arange(0, head_size, 2).float() / head_size)
        angles = torch.arange(capacity).float()[:, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        table = torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)], 1)
        return table[:, :, None].to(torch.get_default_dtype())


def run_layer(
    layer: Layer,
    stream: Tensor,
    pending: Tensor,
    cache: Tensor,
    placed: Placed,
    attend: attention.Kernel,
    visible: attention.Visible,
) -> tuple[Tensor, Tensor]:
    """The residual stream is `stream + pending`. Compiled, that sum fuses into the next norm.
    Otherwise it is faster as part of the product, and `pending` stays zero."""
    compiled = torch.compiler.is_compiling()
    if compiled:
        stream = stream + pending
    kv_heads, head_size = cache.shape[2] // 2, cache.shape[3]
    qkv = linear(norm(stream, layer.attention_norm), layer.qkv)
    qkv = qkv.view(*placed.positions.shape, -1, head_size)
    qk = qkv[:, :, :-kv_heads]
    if layer.head_gains is not None:
        qk = norm(qk, None) * layer.head_gains
    qk = rotate(qk, placed.cos, placed.signed_sin)
    cache[placed.slots, placed.positions] = torch.cat(
        [qk[:, :, -kv_heads:], qkv[:, :, -kv_heads:]], 2
    )
    attended = attend(qk[:, :, :-kv_heads], cache[:, :, :kv_heads], cache[:, :, kv_heads:], visible)
    if compiled:
        stream = stream + linear(attended, layer.attention_out)
    else:
        stream.addmm_(attended, layer.attention_out.T)
    gate, up = linear(norm(stream, layer.mlp_norm), layer.gate_up).chunk(2, -1)
    gated = silu(gate) * up
    if compiled:
        return stream, linear(gated, layer.down)
    return stream.addmm_(gated, layer.down.T), pending
