"""Opens a target, its drafter and its tokenizer."""

from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from draftgraph import TINY_DRAFTER, TINY_TARGET, Error, _native
from draftgraph._commands.model_files import LOOKUP, find_model, is_present


@dataclass(frozen=True)
class Pair:
    target: _native.Checkpoint
    target_folder: Path
    drafter: _native.Checkpoint | None
    drafter_folder: Path | None  # None for prompt lookup too
    tokenizer: Tokenizer | None


def open_pair(target: str | None, drafter: str | None) -> Pair:
    """From the values of --target and --drafter."""
    target_folder = TINY_TARGET if target is None else find_model(target)
    if drafter is None:
        folder = TINY_DRAFTER if target is None else None
    else:
        folder = None if drafter in ("none", LOOKUP) else find_model(drafter)
    target_model = _native.open_checkpoint(target_folder)
    tokenizer = _load_tokenizer(target_folder)
    if folder is None:
        lookup = _native.open_drafter(LOOKUP) if drafter == LOOKUP else None
        return Pair(target_model, target_folder, lookup, None, tokenizer)
    draft_model = _native.open_checkpoint(folder)
    if tokenizer and not _native.is_drafter_only(draft_model):
        _expect_same_tokens(tokenizer, folder)
    return Pair(target_model, target_folder, draft_model, folder, tokenizer)


def _expect_same_tokens(tokenizer: Tokenizer, drafter: Path) -> None:
    """Added tokens may differ, as between a base model and its tuned one."""
    theirs = _load_tokenizer(drafter)
    vocabulary = theirs.get_vocab(with_added_tokens=False) if theirs else {}
    ours = tokenizer.get_vocab(with_added_tokens=False)
    if moved := [(i, token) for token, i in ours.items() if vocabulary.get(token, i) != i]:
        index, token = min(moved)
        raise Error(
            f"the drafter {drafter} has another tokenizer than its target: "
            f"{token!r} is token {vocabulary[token]} there, and not {index}"
        )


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
