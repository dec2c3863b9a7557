"""Runs a target and a drafter on a sample, to see how many drafts are kept."""

import random
from dataclasses import dataclass

from draftgraph import _native
from draftgraph._commands import generate, models
from draftgraph._commands.placement import Placement
from draftgraph._commands.prompts import Prompt
from draftgraph._commands.request_settings import Settings

_OPENING_TOKENS = 32
_MEASURED_TOKENS = 64
_MEASURING_SEED = 1  # fixed, so that reports can be compared


@dataclass(frozen=True)
class Measurement:
    accepted_length: float
    works: bool  # false if the engine warned that nearly all drafts were rejected


class Trials:
    def __init__(self, placement: Placement, pair: models.Pair, draft_tokens: int = 0) -> None:
        self._placement, self._pair, self.draft_tokens = placement, pair, draft_tokens
        self._target = models.without_unsupported(pair.target)
        self._spec = _native.Engine.describe(self._target)
        self.warnings: list[str] = []  # from loading, in the last run
        self._works = True

    def openings(self, count: int, seed: int) -> list[Prompt]:
        """Each is one random token."""
        tokens = random.Random(seed).choices(range(self._spec.vocabulary), k=count)
        return [Prompt(f"sample {i}", [token]) for i, token in enumerate(tokens)]

    def sample_prompts(self, count: int) -> list[Prompt]:
        """The target writes them itself."""
        openings = self.openings(count, _MEASURING_SEED)
        samples = self.run(None, openings, _OPENING_TOKENS, _MEASURING_SEED)
        return [Prompt(sample.prompt.source, sample.output_ids) for sample in samples]

    def check(self, prompts: list[Prompt]) -> None:
        """Raises now what measure() would for a bad prompt."""
        self._requests(prompts, _MEASURED_TOKENS, None)

    def measure(
        self, drafter: _native.Checkpoint, prompts: list[Prompt], taps: tuple[int, ...] = ()
    ) -> Measurement:
        completions = self.run(drafter, prompts, _MEASURED_TOKENS, taps=taps)
        rounds = [each for one in completions for each in one.rounds]
        return Measurement(generate.mean_accepted_length(rounds), self._works)

    def run(
        self,
        drafter: _native.Checkpoint | None,
        prompts: list[Prompt],
        tokens: int,
        seed: int | None = None,
        max_batch: int = 8,
        taps: tuple[int, ...] = (),
    ) -> list[generate.Completion]:
        """It samples at temperature 1 with a seed, and is greedy without."""
        requests = self._requests(prompts, tokens, seed)
        settings = generate.EngineSettings(
            self._placement.dtype,
            max_batch,
            max(request.positions for request in requests),
            draft_tokens=self.draft_tokens if drafter else 0,
            taps=taps,
        )
        engine = settings.start(self._placement.group, self._target, drafter)
        finished = [one for one in generate.run(engine, prompts, requests) if one.finished]
        self.warnings, self._works = engine.warnings, not engine.stats().warnings
        return finished

    def _requests(
        self, prompts: list[Prompt], tokens: int, seed: int | None
    ) -> list[_native.Request]:
        most = min(tokens, self._spec.max_context // 2)
        settings = Settings(most, float(seed is not None), 0, 1, seed or 0, ignore_eos=True)
        return generate.make_requests(prompts, self._pair.tokenizer, self._spec, settings)
