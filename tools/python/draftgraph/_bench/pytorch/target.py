"""A target's pass over each request's new tokens."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from draftgraph import _native
from draftgraph._bench.pytorch import decoder
from draftgraph._bench.pytorch.decoder import Wrap, gain, norm, normal
from draftgraph._bench.pytorch.timing import Step


class TargetPass:
    """A prefill is of one request. It leaves no taps, and has logits for its last token alone."""

    def __init__(
        self, shape: _native.ModelShape, batch: int, context: int, tokens: int, prefill: bool
    ) -> None:
        self.context = decoder.Context(shape, shape.layers, batch, context, tokens, causal=True)
        self.tokens = torch.randint(shape.vocabulary, (batch, tokens))
        self._embedding = normal(shape.vocabulary, shape.hidden)
        self._head = (
            self._embedding if shape.tied_embeddings else normal(shape.vocabulary, shape.hidden)
        )
        self._layers = [decoder.random_layer(shape) for _ in range(shape.layers)]
        self._final_norm = gain(shape.hidden)
        self._tapped = [] if prefill else shape.taps
        self._first_logit_row = tokens - 1 if prefill else 0
        self._positions = torch.arange(context, context + tokens).repeat(batch, 1)
        self._zeros = torch.zeros(batch * tokens, shape.hidden)

    def _finish(self, stream: Tensor, pending: Tensor, taps: list[Tensor]) -> tuple[Tensor, ...]:
        hidden = stream[self._first_logit_row :] + pending[self._first_logit_row :]
        logits = linear(norm(hidden, self._final_norm), self._head)
        return (logits, torch.cat(taps, -1)) if taps else (logits,)

    def make_step(self, wrap: Wrap) -> Step:
        """The step returns the logits, their argmax and any taps."""
        run_pass, argmax = self.make_pass(wrap), wrap(decoder.argmax)

        def step() -> tuple[Tensor, ...]:
            logits, *taps = run_pass()
            return logits, argmax(logits), *taps

        return step

    def make_pass(self, wrap: Wrap) -> Step:
        """The step returns the logits and any taps."""
        run_layer, finish, context = wrap(decoder.run_layer), wrap(self._finish), self.context

        def step() -> tuple[Tensor, ...]:
            rotation = context.rope[self._positions].unbind(2)
            placed = decoder.Placed(context.slots, self._positions, *rotation)
            stream = embedding(self.tokens.flatten(), self._embedding)
            pending, taps = self._zeros, []
            for index, (layer, cache) in enumerate(zip(self._layers, context.caches, strict=True)):
                stream, pending = run_layer(
                    layer, stream, pending, cache, placed, context.attend, context.visible
                )
                if index in self._tapped:
                    taps.append(stream + pending)
            return finish(stream, pending, taps)

        return step
