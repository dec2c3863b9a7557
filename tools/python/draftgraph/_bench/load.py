"""Keeps an engine at a given concurrency, and measures what its clients would see."""

import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from itertools import islice
from math import ceil
from typing import Self

from draftgraph import EngineStats, _native
from draftgraph._commands.generate import expect_valid
from draftgraph._commands.prompts import Prompt
from draftgraph._engine_stats import read_stats


@dataclass(frozen=True)
class Percentiles:
    p50: float
    p90: float
    p99: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        """By nearest rank, so that each is a value that was seen."""
        ordered = sorted(values)
        ranks = (ceil(len(ordered) * percent / 100) for percent in (50, 90, 99))
        return cls(*(ordered[rank - 1] for rank in ranks)) if ordered else None


@dataclass(frozen=True)
class LoadResult:
    name: str
    seconds: float
    tokens_per_second: float
    first_token_ms: Percentiles | None
    later_token_ms: Percentiles | None  # each request's mean; None if none had a second token
    request_ms: Percentiles | None
    accepted_length: float
    device_busy: float  # the share of `seconds` that the first rank spent inside graphs
    stats: EngineStats


LATENCIES = {
    "first_token_ms": "first token",
    "later_token_ms": "each later token",
    "request_ms": "whole request",
}


@dataclass
class _Client:
    prompt: Prompt
    sent: float
    first_token: float = 0
    last_token: float = 0
    tokens: int = 0


def replay(
    name: str,
    engine: _native.Engine,
    work: Sequence[tuple[Prompt, _native.Request]],
    concurrency: int,
    on_finish: Callable[[], None],
) -> LoadResult:
    """Each of `concurrency` clients sends the next request as soon as its last has ended."""
    unsent = iter(work)
    active: dict[int, _Client] = {}
    done: list[_Client] = []
    began = time.perf_counter()
    while len(done) < len(work):
        for prompt, request in islice(unsent, concurrency - len(active)):
            active[engine.submit(request)] = _Client(prompt, time.perf_counter())
        step = engine.step()
        now = time.perf_counter()
        for progress in step:
            client = active[progress.request]
            if tokens := len(progress.tokens):
                client.first_token = client.first_token or now
                client.last_token = now
                client.tokens += tokens
            if progress.finish is not _native.Finish.NOT_YET:
                expect_valid(client.prompt, progress.finish)
                done.append(active.pop(progress.request))
                on_finish()
    return _summarise(name, done, time.perf_counter() - began, read_stats(engine.stats()))


def _summarise(name: str, clients: list[_Client], seconds: float, stats: EngineStats) -> LoadResult:
    later = [(c.last_token - c.first_token) / (c.tokens - 1) for c in clients if c.tokens > 1]
    return LoadResult(
        name,
        seconds,
        stats.output_tokens / seconds,
        Percentiles.of([1e3 * (client.first_token - client.sent) for client in clients]),
        Percentiles.of([1e3 * each for each in later]),
        Percentiles.of([1e3 * (client.last_token - client.sent) for client in clients]),
        stats.accepted_length,
        sum(astuple(stats.device_ms)) / (1e3 * seconds),
        stats,
    )
