"""Draws a sweep's rows from its seed."""

import random
from itertools import product

from draftgraph._bench.rows import SWEEP, SWEEP_BATCH, Row, Workload

DEFAULT_POINTS = 48
DEFAULT_PAIRINGS = 4

_MODELS = ("qwen3-4b", "qwen3-8b")
_DRAFTERS = ("dspark", "dflash", "eagle3")
PAIRINGS = tuple(product(_MODELS, _DRAFTERS, (True, False)))  # the last says if it is greedy

_LONGEST = 32_768
_MOST_TOKENS = 3 * _LONGEST  # of a point, which vLLM has to prefill and hold


def _draw_pairings(draw: random.Random) -> list[tuple[str, str, bool]]:
    """All of them. The first four have every drafter, and each model both greedy and sampled."""
    one, other = draw.sample(_MODELS, 2)
    is_greedy = draw.random() < 0.5
    first = [
        (one, "dspark", is_greedy),
        (other, "dflash", is_greedy),
        (one, "eagle3", not is_greedy),
        (other, "dspark", not is_greedy),
    ]
    rest = [pairing for pairing in PAIRINGS if pairing not in first]
    return first + draw.sample(rest, len(rest))


def _between(least: int, most: int, share: float) -> int:
    """On a logarithmic scale, for a share from 0 to below 1."""
    return min(int(least * ((most + 1) / least) ** share), most)


def _draw_contexts(draw: random.Random, batch: int) -> tuple[int, ...]:
    longest = _LONGEST if draw.random() < 0.2 else _between(64, _LONGEST, draw.random())
    shortest = _between(1, longest, draw.random() ** 2)
    others = [_between(shortest, longest, draw.random()) for _ in range(batch - 1)]
    room = _MOST_TOKENS - longest
    if (total := sum(others)) > room:
        others = [1 + context * (room - len(others)) // total for context in others]
    others.insert(draw.randrange(batch), longest)
    return tuple(others)


def draw_rows(seed: int, points: int, pairings: int) -> list[Row]:
    draw = random.Random(seed)
    chosen = _draw_pairings(draw)[:pairings]
    rows: list[Row] = []
    for index, (model, drafter, is_greedy) in enumerate(chosen):
        count = len(range(index, points, len(chosen)))
        for part in range(count):  # one from each part of the scale, so that none is missed
            batch = _between(1, SWEEP_BATCH, (part + draw.random()) / count)
            rows.append(
                Row(
                    f"sweep-{len(rows) + 1}",
                    SWEEP,
                    Workload.DRAFT,
                    model,
                    drafter,
                    batch,
                    contexts=_draw_contexts(draw, batch),
                    is_greedy=is_greedy,
                )
            )
    return rows
