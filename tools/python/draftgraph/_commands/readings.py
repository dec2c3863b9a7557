"""Finds how a drafter's files are best read, where they cannot say so themselves."""

import json
import shlex
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from draftgraph import Error, _native
from draftgraph._commands.models import Overrides, Pair
from draftgraph._commands.prompts import Prompt
from draftgraph._commands.trials import Trials
from draftgraph._models import ConfigOverride, overridden

SAMPLES = 16
_LEAST_GAIN = 1.02  # a smaller one may be luck
_MOST_READINGS = 40  # since each loads both models again

Taps = tuple[int, ...]
Flips = frozenset[int]  # the conventions that are turned round, by their place in Outline.flips


@dataclass(frozen=True)
class Reading:
    taps: Taps
    config: dict[str, Any]  # the keys that it changes
    accepted_length: float
    works: bool  # false if nearly all drafts were rejected
    options: str  # that select it on the command line; empty for the files as they stand


@dataclass(frozen=True)
class Comparison:
    readings: list[Reading]  # the first is how it is read now
    best: Reading
    prompts: int
    evidence: str


class Search:
    """Tries each single change to the best reading so far, takes the best of those, and repeats."""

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
        self._flips = _native.outline(pair.drafter, True, pair.target, taps=list(given.taps)).flips
        self._tried: dict[tuple[Taps, Flips], Reading] = {}
        self._start: tuple[Taps, Flips] = tuple(self._spec.taps), frozenset()
        self._measure(*self._start)

    def run(self, evidence: str) -> Comparison:
        best = self._start
        while self._spec.taps:  # one that reads only tokens has no other reading
            for change in self._changes(*best):
                if change not in self._tried and len(self._tried) < _MOST_READINGS:
                    self._measure_if_possible(*change)
            previous, best = best, max(self._tried, key=self._score)
            if best == previous:
                break
        first, found = self._tried[self._start], self._tried[best]
        is_better = found.works and found.accepted_length > _LEAST_GAIN * first.accepted_length
        readings = list(self._tried.values())
        return Comparison(readings, found if is_better else first, len(self._prompts), evidence)

    def _score(self, choice: tuple[Taps, Flips]) -> float:
        """Each convention that is turned round has to earn that."""
        return self._tried[choice].accepted_length / _LEAST_GAIN ** len(choice[1])

    def _changes(self, taps: Taps, flips: Flips) -> Iterator[tuple[Taps, Flips]]:
        yield from ((taps, flips ^ {index}) for index in range(len(self._flips)))
        read, layers, count = self._start[0], self._spec.target_layers, len(taps)
        others = [tuple(tap + by for tap in read) for by in (0, -1, 1)]
        if count == 3:  # EAGLE-3's default, in both ways of counting
            others += [(1, layers // 2 - 1, layers - 4), (2, layers // 2, layers - 3)]
        if count > 1:  # DFlash's
            others.append(tuple(round(1 + i * (layers - 4) / (count - 1)) for i in range(count)))
        if self._spec.taps_source == "default":  # so it may have been trained on any layers
            others += _neighbours(taps)
        yield from ((other, flips) for other in others)

    def _config(self, flips: Flips, start: ConfigOverride) -> dict[str, Any]:
        config = deepcopy(dict(start))
        for index in sorted(flips):
            for path, value in self._flips[index].items():
                *outer, key = path.split(".")
                holder: Any = config
                for name in outer:
                    holder = holder.setdefault(name, {})
                holder[key] = value
        return config

    def _measure_if_possible(self, taps: Taps, flips: Flips) -> None:
        drafter = overridden(self._drafter, self._config(flips, {}))
        try:
            _native.describe_drafter(drafter, self._target, self._trials.draft_tokens, list(taps))
        except Error:  # such as a layer that the target lacks
            return
        self._measure(taps, flips)

    def _measure(self, taps: Taps, flips: Flips) -> None:
        config = self._config(flips, {})
        found = self._trials.measure(overridden(self._drafter, config), self._prompts, taps)
        options = []
        if self._given.taps or taps != self._start[0]:
            options.append(f"--taps={','.join(map(str, taps))}")
        if keys := self._config(flips, self._given.drafter_config or {}):
            options += ["--drafter-config", json.dumps(keys)]
        reading = Reading(taps, config, found.accepted_length, found.works, shlex.join(options))
        self._tried[taps, flips] = reading
        self._report(reading)


def _neighbours(taps: Taps) -> Iterator[Taps]:
    """With one tap moved by a layer, and still in order."""
    for place, tap in enumerate(taps):
        for moved in tap - 1, tap + 1:
            candidate = (*taps[:place], moved, *taps[place + 1 :])
            if list(candidate) == sorted(candidate):
                yield candidate
