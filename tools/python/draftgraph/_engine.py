"""A target and a drafter that generate for requests as they come and go."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self, TypeVar

from draftgraph import _native
from draftgraph._arguments import (
    Folder,
    int32,
    integer,
    of_kind,
    optional_real,
    optional_seed,
    real,
    token_ids,
)
from draftgraph._blocks import BlockCounts, read_counts
from draftgraph._drafter import dtype_named
from draftgraph._engine_stats import EngineStats, read_stats
from draftgraph._error import Error, ErrorCode
from draftgraph._group import RankGroup
from draftgraph._models import ConfigOverride, ModelSource, tap_list, with_generation_config
from draftgraph._policy import MemorySettings
from draftgraph._rank import Rank

T = TypeVar("T")
_MOST_READ_STOP_TOKENS = 4096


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
    seed: int = 0  # the request's own, or the one that it was given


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
        check_ranks: bool = True,
        taps: Iterable[int] | None = None,
        drafter_config: ConfigOverride | None = None,
        target_config: ConfigOverride | None = None,
        generation_config: ConfigOverride | None = None,
        seed: int | None = None,
    ) -> None:
        """Loads, primes and captures everything, so that no step has to.

        ranks: a group, or this process's rank from join().
        target: a folder, or a hub id such as OWNER/NAME@REVISION.
        drafter: the same, or "ngram" for prompt lookup.
        max_batch: requests that run at once; at most 1,024.
        max_context: a request's prompt and output together; lowered to the target's own limit.
        kv_tokens: of all running requests. When they need more, the newest is preempted.
        max_waiting: requests that wait, preempted ones included.
        prefill_tokens: the rows of a pass with prompts, up to 2048. A round counts towards
            them, but prompts get at least half, so a large round makes the pass longer.
        schedule_drafts: verify only the drafts that are worth their rows, by their confidences.
        round_ms: for that, the cost of (batch, rows), in place of the one measured at start-up.
        check_ranks: compare every rank's tokens after each round.
        taps: the target layers whose outputs the drafter reads, in place of its config's.
        drafter_config, target_config: keys to change in that config.json; None removes one.
        generation_config: the same for the target's generation_config.json.
        seed: requests without one get theirs from this and their number. Default: a random one.
        """
        self._engine: _native.Engine | None = None  # None once it is closed
        self._borrowed: list[Rank] = []
        self._unreported: list[_native.Progress] = []
        self._process = os.getpid()
        # Re-entrant, since a signal's handler runs in the middle of its thread's own call.
        self._lock = threading.RLock()
        options = _native.EngineOptions()
        options.dtype = dtype_named(dtype)
        options.max_batch = int32("max_batch", max_batch)
        options.max_context = int32("max_context", max_context)
        options.kv_tokens = int32("kv_tokens", kv_tokens)
        options.max_waiting = int32("max_waiting", max_waiting)
        options.prefill_tokens = int32("prefill_tokens", prefill_tokens)
        options.draft_tokens = int32("draft_tokens", draft_tokens)
        options.schedule_drafts = bool(schedule_drafts)
        costs = round_ms and (lambda batch, rows: real("round_ms", round_ms(batch, rows)))
        options.reuse_prefixes = bool(reuse_prefixes)
        options.memory = of_kind("memory", memory or MemorySettings(), MemorySettings)._to_native()
        options.host_kv_tokens = int32("host_kv_tokens", host_kv_tokens)
        options.check_ranks = bool(check_ranks)
        options.taps = tap_list(taps)
        options.seed = optional_seed(seed)
        local = [ranks] if isinstance(ranks, Rank) else of_kind("ranks", ranks, RankGroup).ranks

        if drafter is None and drafter_config is not None:
            raise Error("drafter_config needs a drafter")
        model = with_generation_config(ModelSource(target, target_config).open(), generation_config)
        drafting = None
        if drafter is not None:
            drafting = ModelSource(
                drafter, drafter_config, is_drafter=True, taps=options.taps
            ).open()
        self.max_context: int = min(options.max_context, _native.Engine.describe(model).max_context)
        try:
            for rank in local:
                rank._native.lend_to_engine()
                self._borrowed.append(rank)
            group = local[0]._native.group
            if isinstance(ranks, Rank) and group.local_size > 1:
                raise Error("that rank is one of a RankGroup; give the engine the whole group")
            self._engine = _native.Engine.start(group, model, drafting, options, costs)
        except BaseException:
            self.close()
            raise
        self.warnings: list[str] = self._engine.warnings  # from loading, to be logged
        self.seed: int = self._engine.seed  # with which another engine repeats this one's draws

    def _in_turn(self, call: Callable[[_native.Engine], T]) -> T:
        # Before the lock, which a thread that the child lacks may hold.
        if os.getpid() != self._process:
            reason = "this process is a fork of the one that made the engine, so it cannot use it"
            raise Error(reason, ErrorCode.MISUSE)
        with self._lock:
            if self._engine is None:
                raise Error("the engine is closed", ErrorCode.MISUSE)
            return call(self._engine)

    def close(self) -> None:
        """Drops any requests, frees the memory and gives the ranks back. A signal's handler may
        call it. In a forked child it does nothing."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._engine = None
            while self._borrowed:
                self._borrowed.pop()._native.take_back_from_engine()

    def __del__(self) -> None:
        if getattr(self, "_borrowed", None):
            self.close()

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
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
    ) -> int:
        """Returns the request's number. Exactly one later Progress says how it ended. Past
        `max_waiting`, raises QUEUE_FULL. A penalty of None is the target's own."""
        sampling = _native.Sampling(
            real("temperature", temperature),
            int32("top_k", top_k),
            real("top_p", top_p),
            optional_seed(seed),
            optional_real("repetition_penalty", repetition_penalty),
            optional_real("presence_penalty", presence_penalty),
            optional_real("frequency_penalty", frequency_penalty),
        )
        request = _native.Request(
            token_ids("the prompt", prompt, self.max_context),
            int32("max_tokens", max_tokens),
            sampling,
            bool(ignore_eos),
            token_ids("stop_tokens", stop_tokens, _MOST_READ_STOP_TOKENS),
        )
        return self._in_turn(lambda engine: engine.submit(request))

    def cancel(self, request: int) -> bool:
        """The next step reports it as CANCELLED. False if it has ended already."""
        number = integer("request", request)
        return self._in_turn(lambda engine: 0 <= number < 2**63 and engine.cancel(number))

    @property
    def idle(self) -> bool:
        return self._in_turn(lambda engine: engine.idle() and not self._unreported)

    def step(self) -> list[Progress]:
        """Reports one pass over prompts, a round or both, which may be no progress, and leaves
        the next running. Once a step has failed, every later one does too, until reset(). If it is
        only interrupted, as by Ctrl-C, the next reports what this one would have."""
        taken: list[_native.Progress] = []

        def take(engine: _native.Engine) -> list[Progress]:
            nonlocal taken
            try:
                if not self._unreported:
                    engine.step_into(self._unreported)
            finally:
                del engine  # or an interrupt's traceback would keep it from being closed
            taken, self._unreported = self._unreported, []
            return [
                Progress(
                    one.request, one.tokens, _FINISHES.get(one.finish), one.cached_tokens, one.seed
                )
                for one in taken
            ]

        try:
            return self._in_turn(take)
        except BaseException:
            self._unreported[:0] = taken
            raise

    def check(self) -> None:
        """Raises what a step would, if a rank has failed or is silent. For an idle engine."""
        self._in_turn(_native.Engine.check)

    def reset(self) -> None:
        """After a stall has passed, takes every request back to its last reported token."""
        self._in_turn(_native.Engine.reset)

    def sleep(self) -> None:
        """Gives back the device memory of the weights and of K and V, and keeps the requests."""
        self._in_turn(_native.Engine.sleep)

    def wake(self) -> None:
        self._in_turn(_native.Engine.wake)

    @property
    def is_asleep(self) -> bool:
        return self._in_turn(_native.Engine.is_asleep)

    def stats(self) -> EngineStats:
        return read_stats(self._in_turn(_native.Engine.stats))

    def kv_blocks(self) -> BlockCounts:
        return read_counts(self._in_turn(_native.Engine.kv_blocks))

    def round_costs(self) -> dict[tuple[int, int], float]:
        """With `schedule_drafts`: milliseconds by batch and verified rows."""
        return self._in_turn(
            lambda engine: {(cost.batch, cost.rows): cost.ms for cost in engine.round_costs}
        )
