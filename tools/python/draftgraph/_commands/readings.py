"""Finds how a drafter's files are best read, where they cannot say so themselves."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from draftgraph import Error, _native
from draftgraph._commands.models import Overrides, Pair
from draftgraph._commands.prompts import Prompt
from draftgraph._commands.trials import Trials
from draftgraph._models import overridden

SAMPLES = 16
_LEAST_GAIN = 1.02  # a smaller one may be luck
_MOST_SEARCHED = 40  # readings, since each loads both models again

# Conventions that change no tensor's name or shape, so that only a config key can tell them.
_BLOCK_KEYS = "sample_from_anchor", "is_causal", "is_neox_style"
_EAGLE_KEYS = "norm_before_residual", "is_neox_style"

Taps = tuple[int, ...]


@dataclass(frozen=True)
class Reading:
    taps: Taps
    config: dict[str, bool]  # keys that it changes
    accepted_length: float
    options: str  # that select it on the command line; empty for the files as they stand


@dataclass(frozen=True)
class Comparison:
    readings: list[Reading]  # the first is how it is read now
    best: Reading
    prompts: int
    evidence: str


class Search:
    """Changes one thing at a time, and goes on from the best so far."""

    def __init__(
        self,
        trials: Trials,
        pair: Pair,
        given: Overrides,
        prompts: list[Prompt],
        report: Callable[[Reading], None],
    ) -> None:
        if pair.drafter is None:
            raise Error("--try needs a target and its drafter")
        self._trials, self._target, self._drafter = trials, pair.target, pair.drafter
        self._given, self._prompts, self._report = given, prompts, report
        self._spec = _native.describe_drafter(pair.drafter, pair.target, 0, list(given.taps))
        self.readings: list[Reading] = []
        self.best = self._measure(tuple(self._spec.taps), {})

    def run(self) -> None:
        if not self._spec.taps:  # it reads only tokens, and so in one way
            return
        for key in _EAGLE_KEYS if self._spec.method == "eagle3" else _BLOCK_KEYS:
            for value in False, True:
                self._consider([self.best.taps], self.best.config | {key: value}, _LEAST_GAIN)
        borrowing = self.best.config | {"has_embed_tokens": False}
        self._consider([self.best.taps], borrowing, _LEAST_GAIN)
        before = self.best
        self._search_taps()
        if self.best.accepted_length <= _LEAST_GAIN * before.accepted_length:
            self.best = before

    def _search_taps(self) -> None:
        read = self.best.taps
        shifts = [tuple(tap + by for tap in read) for by in (-1, 1)]
        self._consider([*shifts, *self._usual_taps()], self.best.config)
        # Its files name no layers, so it may have been trained on any.
        while self._spec.taps_source == "default" and len(self.readings) < _MOST_SEARCHED:
            start = self.best
            self._consider(list(_neighbours(start.taps)), start.config)
            if self.best is start:
                break

    def _usual_taps(self) -> Iterator[Taps]:
        """EAGLE-3's default in both ways of counting, and DFlash's."""
        layers, count = self._spec.target_layers, len(self._spec.taps)
        if count == 3:
            yield from ((1, layers // 2 - 1, layers - 4), (2, layers // 2, layers - 3))
        if count > 1:
            yield tuple(round(1 + i * (layers - 4) / (count - 1)) for i in range(count))

    def _consider(self, choices: list[Taps], config: dict[str, bool], gain: float = 1) -> None:
        tried = [self._measure(taps, config) for taps in choices if self._is_new(taps, config)]
        top = max(tried, key=lambda reading: reading.accepted_length, default=self.best)
        if top.accepted_length > gain * self.best.accepted_length:
            self.best = top

    def _is_new(self, taps: Taps, config: dict[str, bool]) -> bool:
        """False too if the files rule it out."""
        known = [self._meaning(one.taps, one.config) for one in self.readings]
        with suppress(Error):
            return self._meaning(taps, config) not in known
        return False

    def _meaning(self, taps: Taps, config: dict[str, bool]) -> object:
        drafter = overridden(self._drafter, config)
        depth = self._trials.draft_tokens
        return taps, _native.outline(drafter, True, self._target, depth, list(taps)).conventions

    def _measure(self, taps: Taps, config: dict[str, bool]) -> Reading:
        drafter = overridden(self._drafter, config) if config else self._drafter
        length = self._trials.accepted_length(drafter, self._prompts, taps)
        options = []
        if self._given.taps or list(taps) != self._spec.taps:
            options.append(f"--taps={','.join(map(str, taps))}")
        if keys := {**(self._given.drafter_config or {}), **config}:
            options += ["--drafter-config", json.dumps(keys)]
        reading = Reading(taps, config, length, shlex.join(options))
        self.readings.append(reading)
        self._report(reading)
        return reading


def _neighbours(taps: Taps) -> Iterator[Taps]:
    """With one tap moved by a layer, and still in order."""
    for place, tap in enumerate(taps):
        for moved in tap - 1, tap + 1:
            candidate = (*taps[:place], moved, *taps[place + 1 :])
            if list(candidate) == sorted(candidate):
                yield candidate
