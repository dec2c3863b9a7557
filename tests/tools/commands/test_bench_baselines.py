"""The PyTorch baselines do the work that they stand for."""

import importlib.util
import json

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_every_kind_of_row_has_an_eager_time(cli):
    names = ["draft-b8", "select", "verify", "llama", "verify-batch-2", "round-batch-2", "prefill"]
    result = cli.run("bench", "--backend", "cpu", "--json", *names)
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)["results"]
    assert [list(row["pytorch_ms"]) for row in results] == [["eager"]] * len(names)


def test_target_sees_only_earlier_tokens_of_the_same_request():
    from draftgraph import _native
    from draftgraph._bench.pytorch.session import unchanged
    from draftgraph._bench.pytorch.target import TargetPass

    target = TargetPass(_native.find_shape("tiny-qwen3"), 2, 20, 8, prefill=False)
    step = target.make_step(unchanged)
    logits, tokens, taps = step()
    assert tokens.equal(logits.argmax(-1))
    assert taps.shape == (2 * 8, 2 * 64)
    target.tokens[0, 3] = (target.tokens[0, 3] + 1) % 512
    assert (step()[0] != logits).any(-1).tolist() == [False] * 3 + [True] * 5 + [False] * 8


def test_drafts_stand_until_the_first_that_the_target_rules_out():
    import torch

    from draftgraph._bench.pytorch.round import accept

    wanted = torch.tensor([[5, 6, 7, 8]] * 3)
    drafts = torch.tensor([[5, 6, 7], [5, 9, 7], [9, 6, 7]])
    certain = torch.eye(128, dtype=torch.float32)
    accepted, following = accept(certain[wanted].log(), certain[drafts], drafts)
    assert (accepted.tolist(), following.tolist()) == ([3, 1, 0], [8, 6, 5])


def test_draft_step_gives_a_distribution_and_a_confidence_for_each_draft():
    from draftgraph import _native
    from draftgraph._bench.pytorch.drafter import DraftStep
    from draftgraph._bench.pytorch.session import unchanged

    step = DraftStep(_native.find_shape("tiny-qwen3"), 2, 20).make_step(unchanged)
    _, q, drafts, confidences = step()
    assert q.sum(-1).flatten().tolist() == pytest.approx([1] * 14, abs=1e-4)
    assert drafts.shape == confidences.shape == (2, 7)
    assert not step()[2].equal(drafts)
