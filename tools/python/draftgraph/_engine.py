"""A target and a drafter that generate for requests as they come and go."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from draftgraph import _native
from draftgraph._arguments import Folder, int32, integer, of_kind, real, token_ids
from draftgraph._blocks import BlockCounts, read_counts
from draftgraph._drafter import dtype_named
from draftgraph._engine_stats import EngineStats, read_stats
from draftgraph._error import Error, ErrorCode
from draftgraph._group import RankGroup
from draftgraph._models import ConfigOverride, ModelSource, tap_list
from draftgraph._policy import MemorySettings
from draftgraph._rank import Rank


class Finish(StrEnum):
    LENGTH = "length"
    STOP_TOKEN = "stop_token"  # which is the last of its tokens
    INVALID_TARGET = "invalid_target"  # the target's logits were NaN or had no finite maximum
    INVALID_DRAFT = "invalid_draft"  # the drafter's were, or a confidence was NaN
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Progress:
    """What one step did for one request."""

    request: int
    tokens: list[int]
    finish: Finish | None
    cached_tokens: int  # with the first token: how much of the prompt did not have to run


_FINISHES = {_native.Finish[finish.name]: finish for finish in Finish}


class Engine:
    """It has its ranks to itself until close(). Calls from several threads take turns.

    Where ranks are processes, each has an Engine, makes the same calls and gets the same results.
    """

    def __init__(
        self,
        ranks: RankGroup | Rank,
        target: Folder,
        drafter: Folder | None = None,
        *,
        dtype: object = "bfloat16",
        max_batch: int = 8,
        max_context: int = 4096,
        kv_tokens: int = 65536,
        max_waiting: int = 4096,
        prefill_tokens: int = 2048,
        draft_tokens: int = 0,
        schedule_drafts: bool = False,
        round_ms: Callable[[int, int], float] | None = None,
        reuse_prefixes: bool = True,
        memory: MemorySettings | None = None,
        host_kv_tokens: int = 0,
        check_ranks: bool = False,
        taps: Iterable[int] | None = None,
        drafter_config: ConfigOverride | None = None,
        target_config: ConfigOverride | None = None,
    ) -> None:
        """Loads, primes and captures everything, so that no step has to.

        ranks: a group, or this process's rank from join().
        target: a folder, or a hub id such as OWNER/NAME@REVISION.
        drafter: the same, or "ngram" for prompt lookup.
        max_batch: requests that run at once; at most 64.
        max_context: a request's prompt and output together; lowered to the target's own limit.
        kv_tokens: of all running requests. When they need more, the newest is preempted.
        max_waiting: requests that wait, preempted ones included.
        prefill_tokens: of a prompt at a time, up to 2048, with a round in between.
        schedule_drafts: verify only the drafts that are worth their rows, by their confidences.
        round_ms: for that, the cost of (batch, rows), in place of the one measured at start-up.
        check_ranks: compare every rank's tokens after each round.
        taps: the target layers whose outputs the drafter reads, in place of its config's.
        drafter_config, target_config: keys to change in that config.json; None removes one.
        """
        options = _native.EngineOptions()
        options.dtype = dtype_named(dtype)
        options.max_batch = int32("max_batch", max_batch)
        options.max_context = int32("max_context", max_context)
        options.kv_tokens = int32("kv_tokens", kv_tokens)
        options.max_waiting = int32("max_waiting", max_waiting)
        options.prefill_tokens = int32("prefill_tokens", prefill_tokens)
        options.draft_tokens = int32("draft_tokens", draft_tokens)
        options.schedule_drafts = bool(schedule_drafts)
        if round_ms is not None:
            options.round_ms = lambda batch, rows: real("round_ms", round_ms(batch, rows))
        options.reuse_prefixes = bool(reuse_prefixes)
        options.memory = of_kind("memory", memory or MemorySettings(), MemorySettings)._to_native()
        options.host_kv_tokens = int32("host_kv_tokens", host_kv_tokens)
        options.check_ranks = bool(check_ranks)
        options.taps = tap_list(taps)
        local = [ranks] if isinstance(ranks, Rank) else of_kind("ranks", ranks, RankGroup).ranks

        if drafter is None and drafter_config is not None:
            raise Error("drafter_config needs a drafter")
        model = ModelSource(target, target_config).open()
        drafting = None
        if drafter is not None:
            drafting = ModelSource(
                drafter, drafter_config, is_drafter=True, taps=options.taps
            ).open()
        self.max_context: int = min(options.max_context, _native.Engine.describe(model).max_context)
        self._lock = threading.Lock()
        self._submitted = 0
        self._running: list[_native.Engine] = []  # empty once it is closed
        with ExitStack() as undo:
            for rank in local:
                rank._native.lend_to_engine()
                undo.callback(rank._native.take_back_from_engine)
            group = local[0]._native.group
            if isinstance(ranks, Rank) and group.local_size > 1:
                raise Error("that rank is one of a RankGroup; give the engine the whole group")
            self._running.append(_native.Engine.start(group, model, drafting, options))
            undo.callback(self._running.clear)
            self.warnings: list[str] = self._running[0].warnings  # from loading, to be logged
            self._close = weakref.finalize(self, undo.pop_all().close)

    @contextmanager
    def _turn(self) -> Iterator[_native.Engine]:
        with self._lock:
            if not self._running:
                raise Error("the engine is closed", ErrorCode.MISUSE)
            yield self._running[0]

    def close(self) -> None:
        """Drops any requests, frees the memory and gives the ranks back."""
        with self._lock:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        prompt: Iterable[int],
        *,
        max_tokens: int = 128,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop_tokens: Iterable[int] = (),
        ignore_eos: bool = False,
    ) -> int:
        """Returns the request's number, which is also its default seed. Exactly one later Progress
        says how it ended. Past `max_waiting`, raises QUEUE_FULL."""
        with self._turn() as engine:
            request = _native.Request(
                token_ids("prompt", prompt),
                int32("max_tokens", max_tokens),
                real("temperature", temperature),
                int32("top_k", top_k),
                real("top_p", top_p),
                None if seed is None else integer("seed", seed) % 2**64,
                bool(ignore_eos),
                token_ids("stop_tokens", stop_tokens),
            )
            number = engine.submit(request)
            self._submitted = number + 1
            return number

    def cancel(self, request: int) -> bool:
        """The next step reports it as CANCELLED. False if it has ended already."""
        with self._turn() as engine:
            number = integer("request", request)
            return 0 <= number < self._submitted and engine.cancel(number)

    @property
    def idle(self) -> bool:
        with self._turn() as engine:
            return engine.idle()

    def step(self) -> list[Progress]:
        """Reports one chunk of a prompt or one round, which may be no progress at all, and leaves
        the next running. Once a step has raised, every later one does too, until reset()."""
        with self._turn() as engine:
            return [
                Progress(one.request, one.tokens, _FINISHES.get(one.finish), one.cached_tokens)
                for one in engine.step()
            ]

    def check(self) -> None:
        """Raises what a step would, if a rank has failed or is silent. For an idle engine."""
        with self._turn() as engine:
            engine.check()

    def reset(self) -> None:
        """After a stall has passed, takes every request back to its last reported token."""
        with self._turn() as engine:
            engine.reset()

    def sleep(self) -> None:
        """Gives back the device memory of the weights and of K and V, and keeps the requests."""
        with self._turn() as engine:
            engine.sleep()

    def wake(self) -> None:
        with self._turn() as engine:
            engine.wake()

    @property
    def is_asleep(self) -> bool:
        with self._turn() as engine:
            return engine.is_asleep()

    def stats(self) -> EngineStats:
        with self._turn() as engine:
            return read_stats(engine.stats())

    def kv_blocks(self) -> BlockCounts:
        with self._turn() as engine:
            return read_counts(engine.kv_blocks())

    def round_costs(self) -> dict[tuple[int, int], float]:
        """With `schedule_drafts`: milliseconds by batch and verified rows."""
        with self._turn() as engine:
            return {(cost.batch, cost.rows): cost.ms for cost in engine.round_costs}
