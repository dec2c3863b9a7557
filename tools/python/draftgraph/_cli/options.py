"""What several commands have in common."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, CallbackParam, Exit, Option

from draftgraph import Error
from draftgraph._commands.generate import DEFAULT_MAX_TOKENS
from draftgraph._commands.models import Overrides
from draftgraph._commands.placement import MAX_RANKS, Backend, Precision
from draftgraph._commands.prompts import parse_integers
from draftgraph._commands.request_settings import INT32_MAX
from draftgraph._models import tap_list
from draftgraph._terminal import say
from draftgraph._watch.watched import NOT_CHECKED_STATUS


def expand_home(path: Path | None) -> Path | None:
    """The callback of every path: a shell leaves the ~ of --flag=~/file, and of quoted words."""
    return path and Path(os.path.expanduser(path))  # noqa: PTH111  # Path's raises for a ~typo


def one_prompt_file(flag: CallbackParam, paths: list[Path] | None) -> list[Path | None]:
    """Such a flag is a list so that a repeat is refused, and does not lose the first file."""
    if paths and len(paths) > 1:
        raise Error(f"give {flag.opts[0]} only once; one file can hold all the prompts")
    return [expand_home(path) for path in paths or []]


BackendOption = Annotated[Backend, Option(help="auto is CUDA if there is a GPU.")]
DtypeOption = Annotated[
    Precision, Option(help="auto is bf16 on a GPU and fp32 on the CPU; fp32 is CPU only.")
]
DraftTokensOption = Annotated[
    int | None,
    Option(min=1, max=64, metavar="K", help="Drafts a round. Default: a whole block, or else 4."),
]
TargetOption = Annotated[
    str | None,
    Option(metavar="DIR|HUB_ID", help="Llama, Mistral, Qwen or GPT-2. Default: the bundled one."),
]
DrafterOption = Annotated[
    str | None,
    Option(
        metavar="DIR|HUB_ID|ngram|none",
        help="DSpark, DFlash, EAGLE-3, a smaller model, or prompt lookup. Default: the bundled "
        "one for the bundled target, else none.",
    ),
]
TapsOption = Annotated[
    str | None,
    Option(
        metavar="1,17,32",
        help="The target layers whose outputs the drafter reads. Default: as its config says.",
    ),
]
ConfigOption = Annotated[
    str | None,
    Option(metavar="JSON", help="Keys to change in that model's config.json; null removes one."),
]
GenerationConfigOption = Annotated[
    str | None,
    Option(metavar="JSON", help="The same for the target's generation_config.json."),
]
TpOption = Annotated[int | None, Option(min=1, max=MAX_RANKS, help="Ranks to shard over.")]
DevicesOption = Annotated[
    str | None, Option(metavar="0,1", help="Each rank's device; 0,0 shares a card.")
]
MaxTokensOption = Annotated[
    int | None,
    Option(min=1, max=INT32_MAX, help=f"Default: {DEFAULT_MAX_TOKENS}, or what fits."),
]
TemperatureOption = Annotated[float, Option(help="0 is greedy.")]
TopKOption = Annotated[int, Option(min=0, max=INT32_MAX, help="0 is off.")]
TopPOption = Annotated[float, Option(help="1 is off.")]
RepetitionPenaltyOption = Annotated[
    float | None,
    Option(help="For tokens of the prompt or output; 1 is off. Default: the target's."),
]
PresencePenaltyOption = Annotated[
    float | None, Option(help="For tokens of the output; 0 is off. Default: the target's.")
]
FrequencyPenaltyOption = Annotated[
    float | None, Option(help="The same, once for each time that a token is there.")
]
IgnoreEosOption = Annotated[bool, Option("--ignore-eos", help="Go on past end-of-text.")]
ProgramArgument = Annotated[
    list[str], Argument(metavar="PROGRAM", help="With its arguments, after --.")
]
ReportOption = Annotated[
    Path | None,
    Option(metavar="FILE", callback=expand_home, help="Also write findings here, as JSON Lines."),
]


class Offload(StrEnum):
    TARGET = "target"
    LAYERS = "layers"
    DRAFTER = "drafter"
    EMBEDDINGS = "embeddings"
    KV = "kv"


OffloadOption = Annotated[
    list[Offload] | None,
    Option(
        help="Keep this on the host; repeatable. The target and the drafter are parked while idle, "
        "layers stream, and kv takes evicted prefixes."
    ),
]
KvTokensOption = Annotated[
    int, Option(min=1, max=2**30, help="Of K and V on the device, for all running requests.")
]
HostKvTokensOption = Annotated[
    int, Option(min=0, max=2**30, help="With --offload kv. 0 is as many as the device holds.")
]


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def parse_devices(text: str | None) -> list[int] | None:
    if text is None:
        return None
    devices = parse_integers(text, "--devices")
    if not all(0 <= device < MAX_RANKS for device in devices):
        raise Error(f"--devices takes numbers from 0 to {MAX_RANKS - 1}, not {text}")
    return devices


def _each_key_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(keys := dict(pairs)) < len(pairs):
        raise Error("a config override gives one key twice")
    return keys


def _parse_config(text: str | None, flag: str) -> dict[str, object] | None:
    if text is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(keys := json.loads(text, object_pairs_hook=_each_key_once), dict):
            return keys
    raise Error(f"""{flag} takes a JSON object, such as '{{"is_causal": false}}', not {text!r}""")


def parse_overrides(
    target_config: str | None,
    drafter_config: str | None,
    taps: str | None,
    generation_config: str | None = None,
) -> Overrides:
    return Overrides(
        _parse_config(target_config, "--target-config"),
        _parse_config(drafter_config, "--drafter-config"),
        tuple(tap_list(None if taps is None else parse_integers(taps, "--taps"))),
        _parse_config(generation_config, "--generation-config"),
    )


@contextmanager
def errors_as_not_checked() -> Iterator[None]:
    """For sim and check, whose status 1 means a finding."""
    try:
        yield
    except (Error, OSError) as error:
        say(f"error: {error}")
        raise Exit(NOT_CHECKED_STATUS) from error
