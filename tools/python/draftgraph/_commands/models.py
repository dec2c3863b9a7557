"""Opens a target, its drafter and its tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from draftgraph import TINY_DRAFTER, TINY_TARGET, Error, _native
from draftgraph._arguments import Folder
from draftgraph._commands.model_files import is_present
from draftgraph._models import ConfigOverride, ModelSource, with_generation_config


@dataclass(frozen=True)
class Overrides:
    """What the user says in place of the models' own files."""

    target_config: ConfigOverride | None = None
    drafter_config: ConfigOverride | None = None
    taps: tuple[int, ...] = ()
    generation_config: ConfigOverride | None = None

    def sources(
        self, target: Folder, drafter: Folder | None
    ) -> tuple[ModelSource, ModelSource | None]:
        own = ModelSource(target, self.target_config)
        if drafter is not None and drafter != "none":
            return own, self.drafter(drafter)
        if self.drafter_config is not None or self.taps:
            raise Error("--drafter-config and --taps need a --drafter")
        return own, None

    def drafter(self, name: Folder) -> ModelSource:
        return ModelSource(name, self.drafter_config, is_drafter=True, taps=self.taps)


@dataclass(frozen=True)
class Pair:
    target: _native.Checkpoint
    drafter: _native.Checkpoint | None
    drafter_folder: Path | None  # None for prompt lookup too
    tokenizer: Tokenizer | None


def open_pair(target: str | None, drafter: str | None, overrides: Overrides) -> Pair:
    """From the values of --target and --drafter."""
    bundled = TINY_DRAFTER if target is None else None
    verifying, drafting = overrides.sources(
        TINY_TARGET if target is None else target, bundled if drafter is None else drafter
    )
    target_folder = verifying.find(show_progress=True)
    target_model = with_generation_config(
        verifying.open(target_folder), overrides.generation_config
    )
    tokenizer = _load_tokenizer(target_folder)
    if drafting is None:
        return Pair(target_model, None, None, tokenizer)
    folder = drafting.find(show_progress=True)
    return Pair(
        target_model, drafting.open(folder), None if drafting.is_lookup else folder, tokenizer
    )


def without_unsupported(target: _native.Checkpoint) -> _native.Checkpoint:
    """Turns off the generation settings that an engine refuses, for work that gives out no text."""
    spec = _native.Engine.describe(target)
    keys = dict.fromkeys(spec.unsupported + spec.unsupported_sampling)
    return with_generation_config(target, keys or None)


def describe_taps(taps: Sequence[int], source: str) -> str:
    reasons = {"default": "a default, since its config names none", "caller": "as --taps says"}
    reason = reasons.get(source, f"as {source} says")
    return f"the outputs of the target's layers {list(taps)}, {reason}"


def _load_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / "tokenizer.json"
    if not is_present(path):
        return None
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # tokenizers raises no narrower type
        raise Error(f"{path} is not a valid tokenizer, or is truncated: {error}") from error
    # Settings saved from training would silently cut or pad a prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
