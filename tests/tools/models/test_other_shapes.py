"""Nothing is fitted to the bundled pair: random models match an independent implementation."""

import numpy as np
import pytest

from draftgraph import _native
from numpy_pair import Pair


def decoder(hidden, mlp, layers, heads, kv_heads, head_size):
    return {
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
    }


def dspark(taps, block, rank):
    return {"target_layer_ids": taps, "block_size": block, "markov_rank": rank}


CASES = {
    "nothing divides evenly": (
        decoder(50, 37, 3, 6, 3, 24) | {"vocab_size": 1001},
        decoder(50, 29, 2, 3, 1, 8) | dspark([2, -1], 5, 13),
        3,
    ),
    "one KV head on eight ranks, one draft": (
        decoder(32, 64, 2, 8, 1, 16) | {"vocab_size": 37, "tie_word_embeddings": True},
        dspark([0, 1], 1, 4) | {"confidence_head_with_markov": False},
        8,
    ),
    **{
        f"{kind} head": (
            decoder(48, 40, 2, 2, 2, 16) | {"vocab_size": 203},
            dspark([0, 1], 4, 12) | {"markov_head_type": kind},
            2,
        )
        for kind in ("gated", "rnn")
    },
    "long block, no heads": (
        decoder(136, 200, 1, 2, 2, 96) | {"vocab_size": 21},
        dspark([0], 16, 0) | {"enable_confidence_head": False},
        2,
    ),
}
PROMPT_LENGTHS = (1, 16, 70, 530)  # the last takes two prefill chunks


@pytest.fixture(params=CASES)
def case(request, tmp_path, prompts_file):
    target, drafter, ranks = CASES[request.param]
    pair = Pair(target, drafter)
    random = np.random.default_rng(0)
    prompts = [random.integers(target["vocab_size"], size=n).tolist() for n in PROMPT_LENGTHS]
    flags = [
        *("--target", pair.target.save(tmp_path / "target", np.float32, files=3)),
        *("--drafter", pair.drafter.save(tmp_path / "drafter", np.float16)),
        *("--prompts", prompts_file({"prompt_ids": prompt} for prompt in prompts)),
        *("--max-tokens", 12),
    ]
    return pair, prompts, flags, ranks


@pytest.mark.parametrize("sharded", [False, True])
def test_rounds_match_in_fp32(cli, case, sharded):
    pair, prompts, flags, ranks = case
    records = cli.records(*flags, "--tp", ranks if sharded else 1)
    for prompt, record in zip(prompts, records, strict=True):
        text = prompt + record["output_ids"]
        streams, _, logits = pair.target.forward(text)
        assert record["output_ids"] == logits[len(prompt) - 1 : -1].argmax(-1).tolist()
        assert record["text"] is None
        position = len(prompt)
        for one in record["rounds"]:
            drafts, confidences = pair.draft(streams, position, text[position])
            assert one["draft_ids"] == drafts
            assert one["confidences"] == pytest.approx(confidences, abs=1e-4)
            position += one["accepted"] + 1
        assert position >= len(text) == len(prompt) + 12


@pytest.mark.skipif(_native.cuda_device_count() == 0, reason="needs a GPU")
@pytest.mark.parametrize("sharded", [False, True])
def test_tokens_are_near_best_on_one_gpu(cli, case, sharded):
    pair, prompts, flags, ranks = case
    devices = ",".join("0" * (ranks if sharded else 1))
    records = cli.records(*flags, "--devices", devices, "--dtype", "fp16", backend="cuda")
    for prompt, record in zip(prompts, records, strict=True):
        text = prompt + record["output_ids"]
        streams, _, logits = pair.target.forward(text)
        position = len(prompt)
        for one in record["rounds"]:
            shortfalls, confidences = pair.draft(
                streams, position, text[position], one["draft_ids"]
            )
            assert max(shortfalls) < 0.05
            assert one["confidences"] == pytest.approx(confidences, abs=0.02)
            position += one["accepted"] + 1
        logits = logits[len(prompt) - 1 : -1]
        assert (logits.max(-1) - logits[range(12), record["output_ids"]]).max() < 0.05
        assert record["evidence"] == "one-gpu"
