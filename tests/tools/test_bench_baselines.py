"""The PyTorch baselines do the work that they stand for."""

import importlib.util
import json

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_every_kind_of_row_has_an_eager_time(cli):
    names = ["draft-b8", "select", "verify", "llama", "prefill"]
    result = cli.run("bench", "--backend", "cpu", "--json", *names)
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)["results"]
    assert [list(row["pytorch_ms"]) for row in results] == [["eager"]] * len(names)


def test_target_sees_earlier_tokens_and_no_later_ones():
    from draftgraph import _native
    from draftgraph._bench.pytorch.session import unchanged
    from draftgraph._bench.pytorch.target import TargetPass

    target = TargetPass(_native.find_shape("tiny-qwen3"), 20, 8, prefill=False)
    step = target.make_step(unchanged)
    logits, tokens, taps = step()
    assert tokens.equal(logits.argmax(-1))
    assert taps.shape == (8, 2 * 64)
    target.tokens[3] = (target.tokens[3] + 1) % 512
    assert (step()[0] != logits).any(-1).tolist() == [False] * 3 + [True] * 5


def test_draft_step_gives_a_distribution_and_a_confidence_for_each_draft():
    from draftgraph import _native
    from draftgraph._bench.pytorch.drafter import DraftStep
    from draftgraph._bench.pytorch.session import unchanged

    step = DraftStep(_native.find_shape("tiny-qwen3"), 2, 20).make_step(unchanged)
    _, q, drafts, confidences = step()
    assert q.sum(-1).flatten().tolist() == pytest.approx([1] * 14, abs=1e-4)
    assert drafts.shape == confidences.shape == (2, 7)
    assert not step()[2].equal(drafts)
