"""Runs prompts through the engine and collects what comes back."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tokenizers import Tokenizer

from draftgraph import Error, MemorySettings, _native
from draftgraph._commands.prompts import Prompt
from draftgraph._commands.request_settings import INT32_MAX, Settings

DEFAULT_MAX_TOKENS = 128
DEFAULT_KV_TOKENS = 65536
MAX_BATCH = 1024
PROMPTS_AT_ONCE = 64  # more would take longer to start, and seldom fit the default K and V

# Far apart, so that neighbouring seeds share no prompt's draws.
_SEED_STRIDE = 0x9E3779B97F4A7C15

_FAILED_MODEL = {_native.Finish.INVALID_TARGET: "target", _native.Finish.INVALID_DRAFT: "drafter"}


@dataclass(frozen=True)
class EngineSettings:
    dtype: _native.DType
    max_batch: int
    max_context: int
    kv_tokens: int = DEFAULT_KV_TOKENS
    host_kv_tokens: int = 0
    memory: MemorySettings = field(default_factory=MemorySettings)
    reuse_prefixes: bool = True
    check_ranks: bool = True
    draft_tokens: int = 0
    max_waiting: int = INT32_MAX  # a command has all its requests in memory anyway
    round_after_last_token: bool = True
    schedule_drafts: bool = False
    taps: tuple[int, ...] = ()

    def start(
        self,
        group: _native.RankGroup,
        target: _native.Checkpoint,
        drafter: _native.Checkpoint | None,
    ) -> _native.Engine:
        options = _native.EngineOptions()
        for name, value in (vars(self) | {"memory": self.memory._to_native()}).items():
            setattr(options, name, value)
        return _native.Engine.start(group, target, drafter, options)


@dataclass
class Completion:
    prompt: Prompt
    prompt_ids: list[int]
    seed: int | None  # None if it is greedy
    output_ids: list[int] = field(default_factory=list)
    rounds: list[_native.Round] = field(default_factory=list)
    finish: _native.Finish = _native.Finish.NOT_YET
    cached_tokens: int = 0

    @property
    def finished(self) -> bool:
        return self.finish is not _native.Finish.NOT_YET

    @property
    def text_ids(self) -> list[int]:
        stopped = self.finish is _native.Finish.STOP_TOKEN
        return self.output_ids[:-1] if stopped else self.output_ids


def mean_accepted_length(rounds: list[_native.Round]) -> float:
    """Tokens for each pass of the target. With no round there was only the prompt's, and one."""
    return sum(one.accepted + 1 for one in rounds) / len(rounds) if rounds else 1.0


def make_requests(
    prompts: list[Prompt],
    tokenizer: Tokenizer | None,
    spec: _native.TargetSpec,
    settings: Settings,
    seed_bits: int = 64,
) -> list[_native.Request]:
    """Checks every prompt, so that a bad one is found before any weights are loaded."""

    def make(ids: list[int], own: Settings) -> _native.Request:
        sampling = _native.Sampling(
            own.temperature,
            own.top_k,
            own.top_p,
            own.seed % 2**64,
            own.repetition_penalty,
            own.presence_penalty,
            own.frequency_penalty,
        )
        what_fits = min(DEFAULT_MAX_TOKENS, spec.max_context - len(ids))
        max_tokens = what_fits if own.max_tokens is None else own.max_tokens
        request = _native.Request(ids, max_tokens, sampling, own.ignore_eos, own.stop_tokens)
        spec.check(request)
        return request

    make([0], replace(settings, max_tokens=1))  # a bad flag is no prompt's fault
    requests = []
    for index, prompt in enumerate(prompts):
        seed = (settings.seed + index * _SEED_STRIDE) % 2**seed_bits if index else settings.seed
        own = replace(settings, **{"seed": seed, **prompt.settings})
        try:
            requests.append(make(prompt.token_ids(tokenizer, spec.max_context), own))
        except Error as error:
            raise Error(f"{prompt.source}: {error}") from error
    return requests


def expect_valid(prompt: Prompt, finish: _native.Finish) -> None:
    if finish in _FAILED_MODEL:
        raise Error(
            f"{prompt.source}: the {_FAILED_MODEL[finish]}'s outputs are NaN or infinite; its "
            "weights are damaged, or overflow this --dtype"
        )


def run(
    engine: _native.Engine, prompts: list[Prompt], requests: list[_native.Request]
) -> Iterator[Completion]:
    """Yields the earliest unfinished completion as it grows, and each once when it is finished."""
    completions = {
        engine.submit(request): Completion(
            prompt, request.prompt, request.sampling.seed if request.sampling.temperature else None
        )
        for prompt, request in zip(prompts, requests, strict=True)
    }
    for current in completions.values():
        while not current.finished:
            yield current
            for progress in engine.step():
                completion = completions[progress.request]
                completion.output_ids += progress.tokens
                completion.finish = progress.finish
                completion.cached_tokens += progress.cached_tokens
                if progress.round is not None:
                    completion.rounds.append(progress.round)
        expect_valid(current.prompt, current.finish)
        yield current
