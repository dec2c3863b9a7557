"""What a request asks for besides its prompt, from flags or from its line of a prompt file."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from draftgraph import Error, _native

INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Settings:
    max_tokens: int | None  # None: the default, or as many as fit
    temperature: float
    top_k: int
    top_p: float
    seed: int
    ignore_eos: bool
    repetition_penalty: float | None = None  # None: the target's own, and so for the next two
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_tokens: tuple[int, ...] = ()


def _is_int32(value: object) -> bool:
    return type(value) is int and abs(value) <= INT32_MAX


_Kind = tuple[str, Callable[[Any], bool]]
_COUNT: _Kind = "a 32-bit whole number", _is_int32
_NUMBER: _Kind = "a number", lambda value: type(value) is float or _is_int32(value)
_KINDS: dict[str, _Kind] = {
    "max_tokens": _COUNT,
    "temperature": _NUMBER,
    "top_k": _COUNT,
    "top_p": _NUMBER,
    "seed": ("a whole number", lambda value: type(value) is int),
    "ignore_eos": ("true or false", lambda value: type(value) is bool),
    "repetition_penalty": _NUMBER,
    "presence_penalty": _NUMBER,
    "frequency_penalty": _NUMBER,
    "stop_tokens": (
        "a list of token ids",
        lambda value: type(value) is list and all(map(_is_int32, value)),
    ),
}
# What transformers, vLLM and OpenAI call these.
_OTHER_NAMES = {
    "max_new_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "stop_token_ids": "stop_tokens",
}
# Their other settings that change the text, each with the JSON that turns it off. With none, any
# empty value does.
_UNSUPPORTED = {
    **dict(_native.unsupported_generation_keys()),
    **dict.fromkeys(("n", "best_of", "num_return_sequences"), "1"),
    **dict.fromkeys(("min_tokens", "max_length", "truncate_prompt_tokens", "use_beam_search"), ""),
    **dict.fromkeys(("stop", "bad_words", "logit_bias", "allowed_token_ids"), ""),
    **dict.fromkeys(("sampling_params", "generation_config", "parameters"), ""),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), ""),
    "structured_outputs": "",
    "eos_token_id": "null",
    "response_format": '{"type": "text"}',
}


def _is_off(key: str, value: object) -> bool:
    return value == json.loads(_UNSUPPORTED[key]) if _UNSUPPORTED[key] else not value


def settings_in(record: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of Settings that a line gives. A null counts as absent."""
    found: dict[str, Any] = {}
    for key, value in record.items():
        name = _OTHER_NAMES.get(key, key)
        if value is None:
            continue
        if key in _UNSUPPORTED and not _is_off(key, value):
            raise Error(f'"{key}" cannot be applied; a line may set {", ".join(_KINDS)}')
        if name not in _KINDS:
            continue
        kind, is_of_kind = _KINDS[name]
        if not is_of_kind(value):
            raise Error(f'"{key}" must be {kind}, not {json.dumps(value):.40}')
        if name in found and found[name] != value:
            raise Error(f'"{name}" is given twice, under two names')
        found[name] = 0 if (name, value) == ("top_k", -1) else value  # vLLM's word for off
    if record.get("do_sample") is False:
        found["temperature"] = 0
    elif record.get("do_sample") is not None and not found.get("temperature"):
        raise Error('"do_sample" must be false, or go with a "temperature" above 0')
    return found
