"""Attention variants for BERT. Queries, keys and values are [batch, heads, tokens, width]."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import elu

from draftgraph._doctor.suite.factored import Factored

EPS = 1e-6
WINDOW = 4  # tokens on each side
Mix = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def _mix_features(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """In fp32, since the sums over tokens would overflow fp16."""
    return (q @ (k.mT @ v.float())) / (q @ k.sum(-2).unsqueeze(-1) + EPS)


def linear(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with torch.autocast(q.device.type, enabled=False):
        return _mix_features(elu(q.float()) + 1, elu(k.float()) + 1, v).to(v.dtype)


def random_features(count: int, width: int) -> torch.Tensor:
    """Each row is Gaussian, and the rows of each block of `width` are orthogonal."""
    rotations, triangles = torch.linalg.qr(torch.randn(math.ceil(count / width), width, width))
    # Without these signs, QR favours some directions.
    directions = rotations.mT * triangles.diagonal(dim1=-2, dim2=-1).sign().unsqueeze(-1)
    lengths = torch.randn(count, width).norm(dim=-1, keepdim=True)
    return directions.reshape(-1, width)[:count] * lengths


def performer(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, features: torch.Tensor
) -> torch.Tensor:
    def positive(x: torch.Tensor, shift_shared_by: tuple[int, ...]) -> torch.Tensor:
        x = x.float() * x.shape[-1] ** -0.25
        exponents = x @ features.T - x.square().sum(-1, keepdim=True) / 2
        shift = exponents.amax(shift_shared_by, keepdim=True)
        return (exponents - shift).exp() / math.sqrt(len(features))

    # A query's shift cancels by itself. The keys' cancels only if they all share it.
    with torch.autocast(q.device.type, enabled=False):
        return _mix_features(positive(q, (-1,)), positive(k, (-2, -1)), v).to(v.dtype)


def local_global(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, features: torch.Tensor
) -> torch.Tensor:
    local = 2 * q.shape[1] // 3
    places = torch.arange(q.shape[-2], device=q.device)
    visible = ((places[:, None] - places).abs() <= WINDOW) | (places == 0)
    near = torch.nn.functional.scaled_dot_product_attention(
        q[:, :local], k[:, :local], v[:, :local], attn_mask=visible
    )
    return torch.cat([near, performer(q[:, local:], k[:, local:], v[:, local:], features)], dim=1)


class SelfAttention(torch.nn.Module):  # type: ignore[misc]
    """Stands in for BERT's own, on batches without padding."""

    def __init__(self, projections: list[torch.nn.Module], heads: int, mix: Mix) -> None:
        super().__init__()
        self.projections = torch.nn.ModuleList(projections)
        self._heads = heads
        self._mix = mix

    def forward(self, hidden: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, None]:
        q, k, v = (
            project(hidden).unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for project in self.projections
        )
        return self._mix(q, k, v).transpose(1, 2).flatten(2), None


def install(bert: torch.nn.Module, variant: str, low_rank: int) -> None:
    """`low_rank` is that of the factored projections, or the number of random features."""
    for layer in bert.base_model.encoder.layer:
        own = layer.attention.self
        projections = [own.query, own.key, own.value]
        mix: Mix = linear
        if variant == "svd-linear":
            projections = [Factored.by_pytorch(dense, low_rank) for dense in projections]
        else:
            features = random_features(low_rank, own.attention_head_size).to(bert.device)
            with_features = {"performer": performer, "local-global": local_global}[variant]
            mix = partial(with_features, features=features)
        layer.attention.self = SelfAttention(projections, own.num_attention_heads, mix)
