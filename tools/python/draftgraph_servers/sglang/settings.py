"""Checks SGLang's arguments, and fills in those that follow from the checkpoint."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec
from sglang.srt.arg_groups.fields.spec import Spec
from sglang.srt.environ import envs

from draftgraph import Error
from draftgraph_servers._loading import MAX_REQUESTS, Choice, at_revision, refuse
from draftgraph_servers.sglang.stand_in import is_stand_in, read_choice, write_stand_in

_USUAL_REQUESTS = 48  # SGLang's default beside its own drafters

# Each argument, with the values at which it asks for nothing that we lack.
_LIMITED: dict[str, tuple[object, ...]] = {
    # These move or keep KV without the drafter's part of it.
    "disaggregation_mode": ("null",),
    "enable_flexkv": (),
    "enable_hierarchical_cache": (),
    "enable_hisparse": (),
    "enable_lmcache": (),
    "enable_unified_cache_external_linker": (),
    "enable_unified_memory": (),
    # With these a rank does not see whole requests.
    "attn_cp_size": (1,),
    "attn_dp_size": (1,),
    "dcp_size": (1,),
    "enable_kv_cache_sharding": (),
    "pp_size": (1,),
    # The target returns the drafter's taps in their place.
    "enable_return_hidden_states": (),
    # SGLang may turn this on for its own drafters.
    "speculative_dflash_draft_kv_ring": (),
}

# Of SGLang's speculative arguments, these mean the same here. The others must keep their defaults,
# or have a value that says what we do anyway.
_HONOURED = {
    "speculative_algorithm",
    "speculative_attention_mode",
    "speculative_boundary_reduction",
    "speculative_draft_load_format",
    "speculative_draft_model_path",
    "speculative_draft_model_revision",
    "speculative_num_draft_tokens",
}
_AS_WE_DO = {
    "speculative_draft_model_quantization": "unquant",
    "speculative_eagle_topk": 1,
    "speculative_num_steps": 1,
    "speculative_use_rejection_sampling": True,
}


def choose(arguments: Any) -> None:
    drafter, width = arguments.speculative_draft_model_path, arguments.speculative_num_draft_tokens
    if drafter is None:
        raise Error("draftgraph needs --speculative-draft-model-path")
    if is_stand_in(drafter):  # these arguments have been here before
        return
    refuse([*_unsupported(arguments), *_for_other_drafters(arguments)])
    if width is not None and width < 2:
        raise Error("--speculative-num-draft-tokens counts the anchor, so it is at least 2")
    choice = Choice(
        at_revision(drafter, arguments.speculative_draft_model_revision),
        at_revision(arguments.model_path, arguments.revision),
        0 if width is None else width - 1,
        (arguments.speculative_draft_load_format or arguments.load_format) == "dummy",
        os.environ.get("DRAFTGRAPH_OPTIONS") or "{}",
    )
    arguments.speculative_draft_model_path = write_stand_in(choice)
    arguments.speculative_draft_model_revision = None


def _flag(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")


def _for_other_drafters(arguments: Any) -> Iterator[str]:
    """Before SGLang derives some of them from the target's."""
    for field in msgspec.structs.fields(Spec):
        name, value = field.name, getattr(arguments, field.name)
        is_harmless = value in (field.default, _AS_WE_DO.get(name))
        if not (is_harmless or name in _HONOURED or name.startswith("_")):
            yield _flag(name, value)


def _unsupported(arguments: Any) -> Iterator[str]:
    for name, harmless in _LIMITED.items():
        if (value := getattr(arguments, name)) not in (None, False, *harmless):
            yield _flag(name, value)
    if envs.SGLANG_ENABLE_POST_CAPTURE_KV_SIZING.get():  # our pages would keep the first size
        yield "SGLANG_ENABLE_POST_CAPTURE_KV_SIZING"
    if (arguments.max_running_requests or 0) > MAX_REQUESTS:
        yield f"--max-running-requests above {MAX_REQUESTS}"


def complete(arguments: Any) -> None:
    refuse(_unsupported(arguments))  # again, since one argument can turn on another
    spec = read_choice(arguments.speculative_draft_model_path).describe()
    arguments.speculative_num_draft_tokens = spec.drafts + 1
    arguments.speculative_eagle_topk = 1
    # SGLang allocates for a round the larger of this and the above. A block needs all of its rows,
    # however few of its drafts are used.
    arguments.speculative_num_steps = (
        1 if spec.spare_positions == spec.drafts else spec.spare_positions + 1
    )
    if arguments.max_running_requests is None:
        arguments.max_running_requests = _USUAL_REQUESTS
