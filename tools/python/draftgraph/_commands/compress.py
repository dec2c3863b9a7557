"""Factors a drafter's matrices, and measures what that does to its drafts."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from draftgraph import _native
from draftgraph._commands import models
from draftgraph._commands.model_files import side_files
from draftgraph._commands.new_folder import new_checkpoint
from draftgraph._commands.placement import Placement
from draftgraph._commands.prompts import Prompt
from draftgraph._commands.trials import Trials
from draftgraph._low_rank import COMPRESSORS
from draftgraph._models import ConfigOverride, overridden

PARTS = {"head": {"lm_head"}, "mlp": {"mlp_in", "mlp_out"}, "attention": {"attention_out"}}
_CALIBRATION_TOKENS = 128
_CALIBRATION_SEED = 0  # not that of the trials, so that nothing is measured on its calibration


@dataclass(frozen=True)
class Plan:
    method: str
    rank: int  # 0 is the default, and so for `shortlist`
    parts: list[str]
    shortlist: int
    max_error: float
    samples: int
    calibration: list[Prompt] | None  # None: the target's own samples, and so for `prompts`
    prompts: list[Prompt] | None
    config_override: ConfigOverride


@dataclass(frozen=True)
class Change:
    before: float
    after: float


@dataclass(frozen=True)
class FactoredMatrix:
    name: str
    shape: tuple[int, int]
    rank: int | None  # None if it stays dense
    error: float
    weights_read: Change  # for one draft


@dataclass(frozen=True)
class Report:
    method: str
    shortlist: int | None
    matrices: list[FactoredMatrix]
    stored_bytes: Change
    accepted_length: Change
    prompts: int  # on which that was measured
    evidence: str


class Compression:
    def __init__(self, placement: Placement, pair: models.Pair, plan: Plan) -> None:
        self._placement, self._plan = placement, plan
        self._trials = Trials(placement, pair)

    def write(self, source: Path, output: Path, say: Callable[[str], None]) -> Report:
        plan = self._plan
        # So that a broken link or a bad prompt is found before the long work.
        side_files(source)
        if plan.prompts:
            self._trials.check(plan.prompts)
        factored, matrices = self._factor(source, say)
        shortlist = factored.shortlist
        with new_checkpoint(output, source) as staging:
            factored.save(staging)
            del factored  # and the device memory that it holds
            say("measuring the accepted length")
            prompts = plan.prompts or self._trials.sample_prompts(plan.samples)
            before = overridden(_native.open_checkpoint(source), plan.config_override)
            drafters = before, _native.open_checkpoint(staging)
            lengths = [self._trials.measure(one, prompts).accepted_length for one in drafters]
            sizes = [sum(t[2] for t in _native.stored_tensors(at)) for at in (source, staging)]
        return Report(
            plan.method,
            shortlist or None,
            matrices,
            Change(*sizes),
            Change(*lengths),
            len(prompts),
            self._placement.group.evidence,
        )

    def _factor(
        self, source: Path, say: Callable[[str], None]
    ) -> tuple[_native.Compression, list[FactoredMatrix]]:
        plan = self._plan
        watched = _native.Compression(
            self._placement.group,
            source,
            COMPRESSORS[plan.method],
            plan.rank,
            plan.max_error,
            plan.shortlist,
            set().union(*(PARTS[part] for part in plan.parts)),
            json.dumps(plan.config_override),
        )
        if plan.method == "activation-svd":
            say("calibrating")
            # One at a time, since a batch's padding would count as input.
            prompts = plan.calibration or self._trials.openings(plan.samples, _CALIBRATION_SEED)
            self._trials.run(watched, prompts, _CALIBRATION_TOKENS, _CALIBRATION_SEED, max_batch=1)
        else:
            self._trials.run(watched, [Prompt("a first token", [0])], 1)  # which only loads it
        for warning in self._trials.warnings:
            say(f"warning: {warning}")
        matrices = []
        for key in watched.keys:
            say(f"factoring {key}")
            one = watched.factor(key)
            dense, factored = one.rows * one.columns, one.rank * (one.rows + one.columns)
            if key == "lm_head":
                factored += watched.shortlist * one.columns
            read = Change(dense, factored if one.rank else dense)
            shape = one.rows, one.columns
            matrices.append(FactoredMatrix(key, shape, one.rank or None, one.error, read))
        return watched, matrices
