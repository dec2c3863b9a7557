"""The server's own model: a Qwen3, split over the ranks, with paged K and V. No draftgraph here."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.nn import functional

VOCABULARY_ALIGNMENT = 96  # each shard is padded to a multiple of this


class Target:
    """It computes in fp32. The embedding and the LM head are kept in `dtype`, to be lent."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.config = config = json.loads((folder / "config.json").read_text())
        rank, ranks = dist.get_rank(), dist.get_world_size()
        size = -(-config["vocab_size"] // (ranks * VOCABULARY_ALIGNMENT)) * VOCABULARY_ALIGNMENT
        self.shard = range(rank * size, (rank + 1) * size)
        self.weights = {}
        for file in folder.glob("*.safetensors"):
            for name, weight in load_file(file).items():
                if "embed_tokens" in name or "lm_head" in name:
                    weight = functional.pad(weight, (0, 0, 0, ranks * size - len(weight))).to(dtype)
                else:
                    weight = weight.float()
                if weight.dim() == 2:
                    weight = weight.chunk(ranks, int("o_proj" in name or "down_proj" in name))[rank]
                self.weights[name.removeprefix("model.").removesuffix(".weight")] = weight.to(
                    device
                )
        self.embedding = self.weights["embed_tokens"]
        self.lm_head = self.weights.get("lm_head", self.embedding)
        self.head_dim = config["head_dim"]
        kv_heads = config["num_key_value_heads"] // ranks
        self.token_shape = (config["num_hidden_layers"], 2, kv_heads, self.head_dim)
        theta = config.get("rope_parameters", config)["rope_theta"]
        self.frequencies = theta ** (
            -torch.arange(0, self.head_dim, 2, device=device) / self.head_dim
        )

    def __call__(
        self, tokens: torch.Tensor, starts: torch.Tensor, pages: torch.Tensor, table: torch.Tensor
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """This rank's logits for [requests, rows] tokens, and the embedding and each layer's
        output. `pages` is [any, page size, *token_shape]. `table` has a row for each request."""
        positions = starts[:, None] + torch.arange(tokens.shape[1], device=tokens.device)
        mine = (tokens >= self.shard.start) & (tokens < self.shard.stop)
        hidden = self.embedding[(tokens - self.shard.start) * mine].float() * mine[..., None]
        dist.all_reduce(hidden)
        outputs = [hidden]
        for layer in range(self.token_shape[0]):
            name = f"layers.{layer}."
            normed = self.norm(hidden, name + "input_layernorm")
            attended = self.attend(
                normed, name + "self_attn.", positions, pages[:, :, layer], table
            )
            hidden = hidden + self.summed(attended, name + "self_attn.o_proj")
            normed = self.norm(hidden, name + "post_attention_layernorm")
            gate, up = (normed @ self.weights[f"{name}mlp.{x}_proj"].T for x in ("gate", "up"))
            hidden = hidden + self.summed(functional.silu(gate) * up, name + "mlp.down_proj")
            outputs.append(hidden)
        return self.norm(hidden, "norm") @ self.lm_head.float().T, outputs

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weights[name], self.config["rms_norm_eps"])

    def summed(self, x: torch.Tensor, name: str) -> torch.Tensor:
        part = x @ self.weights[name].T
        dist.all_reduce(part)
        return part

    def attend(
        self, x: torch.Tensor, name: str, at: torch.Tensor, pages: torch.Tensor, table: torch.Tensor
    ) -> torch.Tensor:
        q, k, v = (
            (x @ self.weights[f"{name}{each}_proj"].T).unflatten(-1, (-1, self.head_dim))
            for each in "qkv"
        )
        angles = at[..., None, None] * self.frequencies.repeat(2)

        def rotate(heads: torch.Tensor) -> torch.Tensor:
            low, high = heads.chunk(2, -1)
            return heads * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

        q, k = rotate(self.norm(q, name + "q_norm")), rotate(self.norm(k, name + "k_norm"))
        page_size = pages.shape[1]
        pages[table.gather(1, at // page_size), at % page_size] = torch.stack([k, v], 2)
        keys, values = pages[table].flatten(1, 2).permute(2, 0, 3, 1, 4)
        seen = torch.arange(keys.shape[2], device=x.device) <= at[:, None, :, None]
        mixed = functional.scaled_dot_product_attention(
            q.transpose(1, 2), keys, values, seen, enable_gqa=True
        )
        return mixed.transpose(1, 2).flatten(2)
