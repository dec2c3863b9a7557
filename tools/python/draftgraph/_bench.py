"""Times the draft step on random weights, beside the time that memory bandwidth allows."""

import json
import statistics
from dataclasses import dataclass

from draftgraph import _native
from draftgraph._placement import Placement

_BF16_BYTES = 2


@dataclass(frozen=True)
class DSparkShape:
    hidden: int
    mlp: int
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    layers: int = 5
    taps: int = 5
    vocabulary: int = 151936
    markov_rank: int = 256
    block: int = 7

    def config_json(self) -> str:
        return json.dumps(
            {
                "architectures": ["Qwen3DSparkModel"],
                "hidden_size": self.hidden,
                "intermediate_size": self.mlp,
                "num_attention_heads": self.heads,
                "num_key_value_heads": self.kv_heads,
                "head_dim": self.head_size,
                "num_hidden_layers": self.layers,
                "num_target_layers": self.taps,
                "target_layer_ids": list(range(self.taps)),
                "vocab_size": self.vocabulary,
                "markov_rank": self.markov_rank,
                "block_size": self.block,
                "mask_token_id": 0,
                "rope_theta": 1e6,
                "enable_confidence_head": True,
            }
        )

    def step_bytes(self, batch: int, context: int) -> int:
        """Each product's weights and the cached K and V, read once; W2 once for all positions."""
        kv_columns = 2 * self.kv_heads * self.head_size
        insert = self.hidden * (self.taps * self.hidden + self.layers * kv_columns)
        layer = self.hidden * (2 * self.heads * self.head_size + kv_columns + 3 * self.mlp)
        heads = self.vocabulary * (self.hidden + self.markov_rank)
        cache = batch * context * self.layers * kv_columns
        return _BF16_BYTES * (insert + self.layers * layer + heads + cache)


SHAPES = {
    "dspark-qwen3-4b": DSparkShape(hidden=2560, mlp=9728),
    "dspark-qwen3-8b": DSparkShape(hidden=4096, mlp=12288),
    "tiny-dspark": DSparkShape(
        hidden=192,
        mlp=512,
        heads=4,
        kv_heads=2,
        head_size=64,
        layers=2,
        taps=3,
        vocabulary=2048,
        markov_rank=32,
    ),
}


def report_draft_step(placement: Placement, name: str, batch: int, context: int) -> str:
    shape = SHAPES[name]
    replays = 3 if placement.group.evidence == "cpu-model" else 300
    target = "tiny-qwen3" if name == "tiny-dspark" else name.removeprefix("dspark-")
    times = _native.time_draft_step(placement.group, target, batch, context, replays)
    bandwidth = _native.measure_bandwidth(placement.group)
    size = shape.step_bytes(batch, context)
    median = statistics.median(times)
    floor = size / bandwidth * 1e3
    return (
        f"{name} draft step, batch {batch}, context {context}, sampled\n"
        f"  on     {placement.describe()}\n"
        f"  step   {median:.3f} ms (median of {replays} replays, "
        f"{min(times):.3f} to {max(times):.3f})\n"
        f"  floor  {floor:.3f} ms ({size / 1e6:.0f} MB at the {bandwidth / 1e9:.0f} GB/s "
        f"that a copy reaches here); the step takes {median / floor:.2f}x"
    )
