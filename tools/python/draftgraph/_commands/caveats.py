"""Finds what a pair of models will run with, but not as their user may expect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from draftgraph import _native
from draftgraph._commands import models

# With these, transformers picks other tokens. Each maps to the value at which it does nothing.
_UNAPPLIED_SETTINGS = {
    **dict.fromkeys(["repetition_penalty", "encoder_repetition_penalty", "guidance_scale"], 1),
    **dict.fromkeys(["num_beams", "typical_p"], 1),
    **dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "penalty_alpha"], 0),
    **dict.fromkeys(["min_length", "min_new_tokens", "min_p", "epsilon_cutoff", "eta_cutoff"], 0),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "sequence_bias"]),
    **dict.fromkeys(["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "stop_strings"]),
    **dict.fromkeys(["exponential_decay_length_penalty", "watermarking_config"]),
}


def find(pair: models.Pair, positions: int) -> Iterator[str]:
    """For models that the engine has accepted, and requests of up to that many tokens."""
    config = pair.target_folder / "config.json"
    generation = config.with_name("generation_config.json")
    settings = generation if generation.exists() else config  # where older models keep them
    if unapplied := _unapplied(_read(settings)):
        yield f"the target's {settings.name} sets {', '.join(unapplied)}, which is not applied"
    described = _read(config)
    if described.get("auto_map"):
        yield "the target's config.json names its own code under auto_map, which is not run"
    low_rank = described.get("draftgraph_low_rank") or {}
    if set(low_rank.get("ranks") or {}) - {"lm_head"}:
        yield "the target's layers are compressed, so its output is not the original model's"
    if pair.drafter and not _native.is_drafter_only(pair.drafter):
        context = _native.Engine.describe(pair.drafter).max_context
        if context < positions:
            yield f"the drafter's context is {context} tokens, and it may draft poorly past that"


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _unapplied(settings: dict[str, Any]) -> list[str]:
    return [
        key
        for key, neutral in _UNAPPLIED_SETTINGS.items()
        if settings.get(key) not in (None, [], {}, neutral)
    ]
