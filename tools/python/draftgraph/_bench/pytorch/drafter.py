"""DSpark's draft step, and the select chain that ends it."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from draftgraph import _native
from draftgraph._bench.pytorch import decoder
from draftgraph._bench.pytorch.decoder import Wrap, gain, in_tiles, norm, normal
from draftgraph._bench.pytorch.timing import Step


class SelectChain:
    def __init__(self, shape: _native.ModelShape, batch: int) -> None:
        self.anchors = torch.randint(shape.vocabulary, (batch,))
        self._w1 = normal(shape.vocabulary, shape.markov_rank)
        self._w2 = normal(shape.vocabulary, shape.markov_rank)
        self._confidence_weight = normal(1, shape.hidden + shape.markov_rank)
        self._confidence_bias = normal(1)
        self._temperatures = torch.ones(batch, 1, 1, dtype=torch.float32)
        self._lone_hidden = normal(batch, shape.drafts, shape.hidden, deviation=1)
        self._lone_logits = normal(batch, shape.drafts, shape.vocabulary, deviation=1)

    def select(self, hidden: Tensor, unbiased: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns fp32 q, the drafts and their confidences."""
        # Every position's Gumbel noise is drawn before the serial part.
        uniform = torch.rand(unbiased.shape, dtype=torch.float32, device=unbiased.device)
        negated_noise = uniform.log_().neg_().log_().mul_(self._temperatures)
        token, drafts, latents, logits = self.anchors, [], [], []
        for position in range(unbiased.shape[1]):
            latents.append(embedding(token, self._w1))
            logits.append(unbiased[:, position] + linear(latents[-1], self._w2))
            token = decoder.argmax(logits[-1] - negated_noise[:, position])
            drafts.append(token)
        scaled = torch.stack(logits, 1) / self._temperatures
        weights = (scaled - in_tiles(scaled).amax(-1).amax(-1, keepdim=True)).exp_()
        q = weights / in_tiles(weights).sum(-1).sum(-1, keepdim=True)
        features = torch.cat([hidden, torch.stack(latents, 1)], -1)
        scores = linear(features, self._confidence_weight, self._confidence_bias)
        return q, torch.stack(drafts, 1), scores.float().sigmoid().squeeze(-1)

    def make_step(self, wrap: Wrap) -> Step:
        """The step returns the first position's q, which no draw changes, and then all outputs."""
        select = wrap(self.select)

        def step() -> tuple[Tensor, ...]:
            outputs = select(self._lone_hidden, self._lone_logits)
            return outputs[0][:, 0], *outputs

        return step


class DraftStep:
    def __init__(self, shape: _native.ModelShape, batch: int, context: int) -> None:
        layers, drafts, tap_width = shape.draft_layers, shape.drafts, len(shape.taps) * shape.hidden
        self.context = decoder.Context(shape, layers, batch, context, drafts, causal=False)
        self._chain = SelectChain(shape, batch)
        self._embedding = normal(shape.vocabulary, shape.hidden)
        self._head = normal(shape.vocabulary, shape.hidden)
        self._layers = [decoder.random_layer(shape) for _ in range(layers)]
        self._final_norm = gain(shape.hidden)
        self._fc = normal(shape.hidden, tap_width)
        self._hidden_norm = gain(shape.hidden)
        # All layers' K and V for the inserted rows are one product.
        query_rows = shape.heads * shape.head_size
        self._stacked_kv = torch.cat([layer.qkv[query_rows:] for layer in self._layers])
        self._key_gains = torch.stack([gain(shape.head_size)[None] for _ in self._layers])
        self._stacked_size = (layers, 2, shape.kv_heads, shape.head_size)

        self._taps = normal(batch, drafts + 1, tap_width, deviation=1)
        self._anchor_positions = torch.full((batch, 1), context)
        self._offsets = torch.arange(-(drafts + 1), drafts)
        self._masks = torch.zeros(batch, drafts - 1, dtype=torch.long)
        self._zeros = torch.zeros(batch * drafts, shape.hidden)

    def _insert(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also lays out the block: returns its embeddings, positions, cosines and sines."""
        context, inserted = self.context, self._taps.shape[1]
        positions = self._anchor_positions + self._offsets
        cos, sin = context.rope[positions].unbind(2)
        stacked = linear(norm(linear(self._taps, self._fc), self._hidden_norm), self._stacked_kv)
        keys, values = torch.unflatten(stacked, -1, self._stacked_size).unbind(3)
        keys = norm(keys, None) * self._key_gains
        keys = decoder.rotate(keys, cos[:, :inserted, None], sin[:, :inserted, None])
        by_layer = torch.cat([keys, values], 3).permute(2, 0, 1, 3, 4)
        context.caches[:, context.slots, positions[:, :inserted]] = by_layer
        block = torch.cat([self._chain.anchors[:, None], self._masks], 1)
        stream = embedding(block, self._embedding).flatten(0, 1)
        return stream, positions[:, inserted:], cos[:, inserted:], sin[:, inserted:]

    def _project(self, stream: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
        hidden = norm(stream + pending, self._final_norm)
        hidden = hidden.view(self._taps.shape[0], -1, hidden.shape[-1])
        return hidden, linear(hidden, self._head)

    def make_step(self, wrap: Wrap) -> Step:
        """The step returns the logits before their bias, and then the chain's outputs."""
        insert, run_layer = wrap(self._insert), wrap(decoder.run_layer)
        project, select, context = wrap(self._project), wrap(self._chain.select), self.context

        def step() -> tuple[Tensor, ...]:
            stream, positions, cos, sin = insert()
            placed, pending = decoder.Placed(context.slots, positions, cos, sin), self._zeros
            for layer, cache in zip(self._layers, context.caches, strict=True):
                stream, pending = run_layer(
                    layer, stream, pending, cache, placed, context.attend, context.visible
                )
            hidden, logits = project(stream, pending)
            return logits, *select(hidden, logits)

        return step
