"""A sampled round: the draft step, the target's pass over the drafts, and the verdict on them."""

import torch
from torch import Tensor

from draftgraph import _native
from draftgraph._bench.pytorch import decoder
from draftgraph._bench.pytorch.decoder import Wrap, in_tiles
from draftgraph._bench.pytorch.drafter import DraftStep
from draftgraph._bench.pytorch.target import TargetPass
from draftgraph._bench.pytorch.timing import Step


def accept(logits: Tensor, q: Tensor, drafts: Tensor) -> tuple[Tensor, Tensor]:
    """How many of each request's drafts stand, and the token after them. `logits` has one position
    more than `q`."""
    weights = (logits - in_tiles(logits).amax(-1).amax(-1, keepdim=True)).exp_()
    totals = in_tiles(weights).sum(-1, dtype=torch.float32).sum(-1)
    drafted, q_drafted = (each.gather(-1, drafts[..., None]).squeeze(-1) for each in (weights, q))
    p_drafted = drafted / totals[:, :-1]
    accepted = (torch.rand_like(q_drafted) * q_drafted < p_drafted).cumprod(-1).sum(-1)
    requests, count = torch.arange(len(q), device=q.device), q.shape[1]
    rejected_q = q[requests, accepted.clamp(max=count - 1)] * (accepted < count)[:, None]
    p = weights[requests, accepted] / totals[requests, accepted, None]
    residual = (p - rejected_q).clamp_(min=0)
    return accepted, decoder.argmax(residual / torch.empty_like(residual).exponential_())


class WholeRound:
    """Nothing feeds the next round, so the context stays as it is."""

    def __init__(self, shape: _native.ModelShape, batch: int, context: int) -> None:
        self._drafter = DraftStep(shape, batch, context)
        self._target = TargetPass(shape, batch, context, shape.drafts + 1, prefill=False)
        self.context = self._target.context

    def make_step(self, wrap: Wrap) -> Step:
        """The step returns the drafter's logits, which no draw changes, the verdict and taps."""
        draft, verify = self._drafter.make_step(wrap), self._target.make_pass(wrap)
        judge = wrap(accept)

        def step() -> tuple[Tensor, ...]:
            draft_logits, q, drafts, _ = draft()
            self._target.tokens[:, 1:] = drafts
            logits, taps = verify()
            return draft_logits, *judge(logits.view(len(q), -1, q.shape[-1]), q, drafts), taps

        return step
