"""What vLLM's front end and scheduler need to know of the drafter."""

import json
from collections.abc import Iterator
from typing import Any

from vllm.config import SpeculativeConfig
from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from draftgraph import DrafterSpec, Error
from draftgraph_servers._loading import Choice, at_revision, refuse

# Keys of --speculative-config that would have no effect on our drafter. vLLM itself refuses those
# that are in neither this nor `supported_options`, but belong to other methods.
_UNSUPPORTED_KEYS = (
    "attention_backend",
    "code_revision",
    "enable_adaptive_verification",
    "kv_cache_dtype",
    "max_model_len",
    "moe_backend",
    "prompt_lookup_max",
    "prompt_lookup_min",
    "quantization",
    "use_local_argmax_reduction",
)


def choice_of(spec: SpeculativeConfig, random_weights: bool = True) -> Choice:
    """Only a worker is told whether weights are dummies. The others need only the settings."""
    target = spec.target_model_config
    return Choice(
        at_revision(spec.model, spec.revision),
        at_revision(target.model, target.revision),
        spec.num_speculative_tokens or 0,
        random_weights,
        json.dumps(spec.speculator_options or {}),
    )


def _unsupported(spec: SpeculativeConfig) -> Iterator[str]:
    yield from (f"speculative_config.{key}" for key in _UNSUPPORTED_KEYS if getattr(spec, key))
    parallel = spec.target_parallel_config
    if spec.draft_tensor_parallel_size not in (None, parallel.tensor_parallel_size):
        yield "a draft_tensor_parallel_size other than the target's"
    for kind in ("pipeline", "decode_context", "prefill_context"):
        if getattr(parallel, f"{kind}_parallel_size") > 1:
            yield f"--{kind.replace('_', '-')}-parallel-size"


class Config(SpeculatorConfig):
    speculator_class = "draftgraph_servers.vllm.speculator.Speculator"
    supported_options = frozenset({"draft_temperature_scale", "speculator_options"})

    @classmethod
    def configure(cls, spec: SpeculativeConfig) -> None:
        if spec.model is None:
            raise Error('draftgraph needs a "model": a drafter\'s folder or hub id, or "ngram"')
        refuse(_unsupported(spec))
        # vLLM never reads the drafter's files, so it need not know their architecture.
        super().configure(spec)
        spec.num_speculative_tokens = choice_of(spec).describe().drafts

    @property
    def drafter(self) -> DrafterSpec:
        return choice_of(self.spec_config).describe()

    @property
    def uses_aux_hidden_states(self) -> bool:
        return bool(self.drafter.taps)

    @property
    def num_lookahead_tokens(self) -> int:
        """Past these a block table names pages that are no longer the request's."""
        return 1 + self.drafter.spare_positions

    def hash_factors(self) -> list[Any]:
        """The taps are outputs of the compiled target."""
        return [self.drafter.taps]
