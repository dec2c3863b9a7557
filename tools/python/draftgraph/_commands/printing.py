"""Prints completions, as streamed text or as JSON Lines."""

import json

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from draftgraph._commands.generate import Completion, mean_accepted_length
from draftgraph._terminal import printable


def _decode(tokenizer: Tokenizer, ids: list[int]) -> str:
    text: str = tokenizer.decode(ids, skip_special_tokens=False)
    return text


class JsonPrinter:
    def __init__(self, tokenizer: Tokenizer | None, evidence: str) -> None:
        self._tokenizer = tokenizer
        self._evidence = evidence

    def show(self, completion: Completion) -> None:
        if not completion.finished:
            return
        record = {
            "output_ids": completion.output_ids,
            "text": _decode(self._tokenizer, completion.text_ids) if self._tokenizer else None,
            "mean_accepted_length": mean_accepted_length(completion.rounds),
            "cached_tokens": completion.cached_tokens,
            "seed": completion.seed,
            "evidence": self._evidence,
            "rounds": [
                {
                    "draft_ids": one.draft_ids,
                    "confidences": [round(value, 7) for value in one.confidences],
                    "accepted": one.accepted,
                }
                for one in completion.rounds
            ],
        }
        print(json.dumps(record), flush=True)


class TextPrinter:
    """Prints each prompt and then its completion as it grows; ids, if there is no tokenizer."""

    def __init__(self, tokenizer: Tokenizer | None, with_headings: bool) -> None:
        self._tokenizer = tokenizer
        self._with_headings = with_headings
        self._current: Completion | None = None
        self._stream = DecodeStream(skip_special_tokens=False)
        self._prompt_ids: list[int] = []
        self._tokens_seen = 0
        self._characters_shown = 0
        self._held = ""

    def show(self, completion: Completion) -> None:
        if completion is not self._current:
            self._begin(completion)
        # One stream for both, since some tokenizers drop the space that a text starts with.
        ids = self._prompt_ids + completion.text_ids
        for index in range(self._tokens_seen, len(ids)):
            if self._tokenizer:
                # The stream holds back the bytes of a character until it is whole.
                piece = self._stream.step(self._tokenizer, ids[index]) or ""
            else:
                piece = f",{ids[index]}" if index else str(ids[index])
            self._characters_shown += len(piece)
            self._write(piece)
        self._tokens_seen = len(ids)
        if completion.finished:
            whole = _decode(self._tokenizer, ids) if self._tokenizer else ""
            self._write(whole[self._characters_shown :] + "\n")
        print(end="", flush=True)

    def _write(self, piece: str) -> None:
        """A carriage return is held back, since it is harmless only as part of a line's end."""
        text = self._held + piece
        self._held = "\r" if text.endswith("\r") else ""
        lines = text.removesuffix(self._held).split("\r\n")
        print("\r\n".join(printable(line, keep="\n\t") for line in lines), end="")

    def _begin(self, completion: Completion) -> None:
        self._current = completion
        self._stream = DecodeStream(skip_special_tokens=False)
        self._tokens_seen = self._characters_shown = 0
        if self._with_headings:
            print(f"--- {printable(completion.prompt.source)}")
        self._prompt_ids = completion.prompt_ids
