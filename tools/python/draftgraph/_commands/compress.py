"""Factors a drafter's matrices, and measures what that does to its drafts."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from draftgraph import _native
from draftgraph._commands import generate, models
from draftgraph._commands.model_files import side_files
from draftgraph._commands.new_folder import new_checkpoint
from draftgraph._commands.placement import Placement
from draftgraph._commands.prompts import Prompt
from draftgraph._low_rank import COMPRESSORS

PARTS = {"head": {"lm_head"}, "mlp": {"mlp_in", "mlp_out"}, "attention": {"attention_out"}}
_CALIBRATION_TOKENS = 128
_OPENING_TOKENS = 32
_MEASURED_TOKENS = 64
# Fixed, so that reports can be compared, and apart, so that nothing is measured on its calibration.
_CALIBRATION_SEED, _MEASURING_SEED = 0, 1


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
        self._placement, self._pair, self._plan = placement, pair, plan
        self._spec = _native.Engine.describe(pair.target)

    def write(self, source: Path, output: Path, say: Callable[[str], None]) -> Report:
        plan = self._plan
        # So that a broken link or a bad prompt is found before the long work.
        side_files(source)
        if plan.prompts:
            self._requests(plan.prompts, _MEASURED_TOKENS, None)
        factored, matrices = self._factor(source, say)
        shortlist = factored.shortlist
        with new_checkpoint(output, source) as staging:
            factored.save(staging)
            del factored  # and the device memory that it holds
            say("measuring the accepted length")
            prompts = plan.prompts or self._sample_prompts()
            lengths = [self._accepted_length(folder, prompts) for folder in (source, staging)]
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
        )
        if plan.method == "activation-svd":
            say("calibrating")
            # One at a time, since a batch's padding would count as input.
            prompts = plan.calibration or self._openings(_CALIBRATION_SEED)
            self._run(watched, prompts, _CALIBRATION_TOKENS, _CALIBRATION_SEED, max_batch=1)
        else:
            self._run(watched, [Prompt("a first token", [0])], 1)  # which only loads it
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

    def _openings(self, seed: int) -> list[Prompt]:
        tokens = random.Random(seed).choices(range(self._spec.vocabulary), k=self._plan.samples)
        return [Prompt(f"sample {i}", [token]) for i, token in enumerate(tokens)]

    def _sample_prompts(self) -> list[Prompt]:
        samples = self._run(None, self._openings(_MEASURING_SEED), _OPENING_TOKENS, _MEASURING_SEED)
        return [Prompt(sample.prompt.source, sample.output_ids) for sample in samples]

    def _accepted_length(self, drafter: Path, prompts: list[Prompt]) -> float:
        completions = self._run(_native.open_checkpoint(drafter), prompts, _MEASURED_TOKENS)
        return generate.mean_accepted_length([r for one in completions for r in one.rounds])

    def _requests(
        self, prompts: list[Prompt], tokens: int, seed: int | None
    ) -> list[_native.Request]:
        """They sample at temperature 1 with a seed, and are greedy without."""
        most = min(tokens, self._spec.max_context // 2)
        settings = generate.Settings(
            most, float(seed is not None), 0, 1, seed or 0, ignore_eos=True
        )
        return generate.make_requests(prompts, self._pair.tokenizer, self._spec, settings)

    def _run(
        self,
        drafter: _native.Checkpoint | None,
        prompts: list[Prompt],
        tokens: int,
        seed: int | None = None,
        max_batch: int = 8,
    ) -> list[generate.Completion]:
        requests = self._requests(prompts, tokens, seed)
        context = max(request.positions for request in requests)
        settings = generate.EngineSettings(self._placement.dtype, max_batch, context)
        engine = settings.start(self._placement.group, self._pair.target, drafter)
        return [one for one in generate.run(engine, prompts, requests) if one.finished]
