"""Reads prompts from flags and from JSON Lines files."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from draftgraph import Error
from draftgraph._commands.request_settings import INT32_MAX, settings_in

MAX_FILE_BYTES = 256 << 20
MAX_TEXT_CHARACTERS = 1 << 24
_PIECE_CHARACTERS = 1 << 14
_TOKENS_FROM_A_CUT = 32  # at most, where a piece ends inside a word


def _refuse_as_too_long(tokens: str, max_context: int) -> Error:
    return Error(
        f"the prompt is too long: it has {tokens} tokens, and the context holds {max_context} "
        "with the output"
    )


def _expect_room(text: str, tokenizer: Tokenizer, max_context: int) -> None:
    """Counts in pieces, since tokenising takes a hundred times a text's size in memory."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise Error(f"the prompt is too long: the limit is {MAX_TEXT_CHARACTERS} characters")
    at_least = 0
    for end in range(_PIECE_CHARACTERS, len(text), _PIECE_CHARACTERS):
        piece = tokenizer.encode(text[end - _PIECE_CHARACTERS : end], add_special_tokens=False)
        at_least += len(piece) - _TOKENS_FROM_A_CUT
        if at_least > max_context:
            raise _refuse_as_too_long(f"over {at_least}", max_context)


@dataclass(frozen=True)
class Prompt:
    source: str  # what errors call it
    content: str | list[int]
    settings: Mapping[str, Any] = field(default_factory=dict)  # its own, which win over the flags

    def token_ids(self, tokenizer: Tokenizer | None, max_context: int) -> list[int]:
        if isinstance(self.content, list):
            if len(self.content) > max_context:
                raise _refuse_as_too_long(str(len(self.content)), max_context)
            for token in self.content:
                if abs(token) > INT32_MAX:
                    raise Error(f"token id {token} is out of range")
            return self.content
        if tokenizer is None:
            raise Error("the target's tokenizer.json is missing, so prompts must be token ids")
        try:
            self.content.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not valid Unicode at character {error.start}") from error
        _expect_room(self.content, tokenizer, max_context)
        encoding = tokenizer.encode(self.content, add_special_tokens=False)
        ids: list[int] = encoding.ids
        # Llama expects its start token, but once: a chat template has put it there already.
        marked: list[int] = tokenizer.post_process(encoding).ids
        return ids if marked[:1] == ids[:1] else marked[:1] + ids


def parse_integers(text: str, flag: str) -> list[int]:
    """Takes 1,2,3, also with spaces or in brackets, as a list is printed."""
    items = re.split(r"\s*,\s*|\s+", text.strip().removeprefix("[").removesuffix("]").strip(" ,"))
    for item in items:
        if not re.fullmatch(r"[-+]?[0-9]{1,30}", item):
            raise Error(f"{flag} takes whole numbers separated by commas, not '{item}'")
    return [int(item) for item in items]


def read_prompts(path: Path) -> list[Prompt]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise Error(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8 (see byte {error.start}); save it as UTF-8") from error
    # Not splitlines(), which also breaks at separators that a JSON string may hold.
    # Files that were joined keep their byte-order marks, at the starts of lines.
    lines = enumerate(re.split(r"(?:\r\n|\r|\n)\ufeff*", text), start=1)
    prompts = [_parse_line(f"{path}, line {n}", line) for n, line in lines if line.strip()]
    if not prompts:
        raise Error(f"{path} has no prompts")
    return prompts


def _parse_line(source: str, line: str) -> Prompt:
    wanted = 'each line must be one JSON object with "text" or "prompt_ids"'
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise Error(f"{source}, column {error.colno}: {error.msg}; {wanted}") from error
    except (RecursionError, ValueError) as error:
        raise Error(f"{source}: a value is too long or too deeply nested; {wanted}") from error
    if not isinstance(record, dict):
        raise Error(f"{source}: {wanted}")
    try:
        settings = settings_in(record)
    except Error as error:
        raise Error(f"{source}: {error}") from error
    ids = record.get("prompt_ids")  # the exact form, so it wins where a line has both
    if ids is not None:
        if not isinstance(ids, list) or not set(map(type, ids)) <= {int}:
            raise Error(f'{source}: "prompt_ids" must be a list of whole numbers')
        return Prompt(source, ids, settings)
    if not isinstance(record.get("text"), str):
        problem = '"text" must be a string' if "text" in record else wanted
        raise Error(f"{source}: {problem}")
    return Prompt(source, record["text"], settings)
