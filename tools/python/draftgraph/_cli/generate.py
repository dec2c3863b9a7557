"""draftgraph generate"""

import secrets
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from draftgraph import TINY_DRAFTER, TINY_TARGET, Error, MemorySettings, _native
from draftgraph._cli.options import (
    BackendOption,
    ConfigOption,
    DevicesOption,
    DrafterOption,
    DraftTokensOption,
    DtypeOption,
    FrequencyPenaltyOption,
    GenerationConfigOption,
    HostKvTokensOption,
    IgnoreEosOption,
    KvTokensOption,
    MaxTokensOption,
    OffloadOption,
    PresencePenaltyOption,
    RepetitionPenaltyOption,
    TapsOption,
    TargetOption,
    TemperatureOption,
    TopKOption,
    TopPOption,
    TpOption,
    one_prompt_file,
    parse_devices,
    parse_overrides,
    warn,
)
from draftgraph._commands import generate as _generate
from draftgraph._commands import models
from draftgraph._commands.placement import Backend, Links, Placement, Precision, Transport, place
from draftgraph._commands.printing import JsonPrinter, TextPrinter
from draftgraph._commands.prompts import Prompt, parse_integers, read_prompts
from draftgraph._commands.request_settings import Settings
from draftgraph._terminal import say

DEFAULT_PROMPT = "def __eq__(self, other):"


def _choose_prompts(texts: list[str], ids: list[str], files: list[Path]) -> list[Prompt]:
    """The flags are lists so that a repeated one is refused, and does not lose a prompt."""
    if len(texts) + len(ids) + len(files) > 1:
        raise Error(
            "give only one of --prompt, --prompt-ids and --prompts, and only once; "
            "a --prompts file can hold many"
        )
    if files:
        return read_prompts(files[0])
    if ids:
        return [Prompt("--prompt-ids", parse_integers(ids[0], "--prompt-ids"))]
    return [Prompt("--prompt", texts[0] if texts else DEFAULT_PROMPT)]


def _announce(
    target: str | None,
    drafter: str | None,
    placement: Placement,
    transport: str,
    seed: int | None,
) -> None:
    drafted = f"drafted by {drafter}" if drafter else "with no drafter"
    seeded = "" if seed is None else f", seed {seed}"
    exchanges = f"; exchanges by {transport}" if placement.group.world_size > 1 else ""
    name = target or TINY_TARGET.name
    say(f"{name} {drafted}: {placement.describe()}{seeded}{exchanges}")


def _name_default_penalties(spec: _native.TargetSpec, settings: Settings) -> None:
    for name, off in ("repetition_penalty", 1), ("presence_penalty", 0), ("frequency_penalty", 0):
        if getattr(settings, name) is None and (value := getattr(spec, name)) != off:
            say(f"{name} is {value:g}, as the target's generation config says")


def _name_unused_advice(target: _native.Checkpoint, requests: list[_native.Request]) -> None:
    advised = _native.advised_sampling(target)
    for name, off in ("top_k", 0), ("top_p", 1):
        if name in advised and all(getattr(one.sampling, name) == off for one in requests):
            flag = f"--{name.replace('_', '-')}"
            say(f"{name} is off, though the target's generation config advises one; {flag} sets it")


def _summarise(
    completions: list[_generate.Completion], seconds: float, blocks: _native.BlockCounts
) -> None:
    tokens = sum(len(completion.output_ids) for completion in completions)
    rounds = [one for completion in completions for one in completion.rounds]
    cached = sum(completion.cached_tokens for completion in completions)
    if cached or blocks.evicted:
        say(
            f"{cached} prompt tokens were cached; {blocks.evicted} KV blocks went to the host, "
            f"and {blocks.restored} came back"
        )
    say(
        f"{tokens} tokens in {len(rounds)} rounds, "
        f"mean accepted length {_generate.mean_accepted_length(rounds):.2f}, "
        f"{tokens / seconds:.0f} tokens/s"
    )


def generate(
    target: TargetOption = None,
    drafter: DrafterOption = None,
    draft_tokens: DraftTokensOption = None,
    taps: TapsOption = None,
    target_config: ConfigOption = None,
    drafter_config: ConfigOption = None,
    generation_config: GenerationConfigOption = None,
    prompt: Annotated[
        list[str] | None, Option(metavar="TEXT", help="The text to continue.")
    ] = None,
    prompt_ids: Annotated[
        list[str] | None, Option(metavar="1,2,3", help="The tokens to continue.")
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            callback=one_prompt_file,
            help='JSON Lines with "text" or "prompt_ids", run as a batch.',
        ),
    ] = None,
    tp: TpOption = None,
    devices: DevicesOption = None,
    transport: Annotated[
        Transport, Option(help="How ranks exchange data; auto pushes what is small.")
    ] = Transport.AUTO,
    deadline: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For a rank. Default: 60 on the host and 10 on the device."),
    ] = None,
    check_ranks: Annotated[
        bool, Option(help="Compare all ranks' tokens after every round.")
    ] = True,
    backend: BackendOption = Backend.AUTO,
    dtype: DtypeOption = Precision.AUTO,
    max_tokens: MaxTokensOption = None,
    temperature: TemperatureOption = 0.0,
    top_k: TopKOption = 0,
    top_p: TopPOption = 1.0,
    repetition_penalty: RepetitionPenaltyOption = None,
    presence_penalty: PresencePenaltyOption = None,
    frequency_penalty: FrequencyPenaltyOption = None,
    seed: Annotated[int | None, Option(help="Default: a random one, which is shown.")] = None,
    ignore_eos: IgnoreEosOption = False,
    offload: OffloadOption = None,
    unified_memory: Annotated[
        bool | None,
        Option(
            "--unified-memory/--discrete-memory",
            help="Whether the GPU shares the host's memory. Default: ask it.",
        ),
    ] = None,
    kv_tokens: KvTokensOption = _generate.DEFAULT_KV_TOKENS,
    host_kv_tokens: HostKvTokensOption = 0,
    prefix_reuse: Annotated[
        bool, Option(help="Start a prompt from the K and V that earlier ones have left of it.")
    ] = True,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line a prompt.")] = False,
) -> None:
    """Generate text, with the bundled pair of tiny models unless others are given.

    Under torchrun, mpirun or srun each process is one rank, and rank 0 prints.
    """
    inputs = _choose_prompts(prompt or [], prompt_ids or [], prompts or [])
    links = Links(transport, deadline, join_launcher=True)
    cpu_ranks = 2 if target is None else 1
    placement = place(backend, dtype, tp, parse_devices(devices), cpu_ranks, links)
    overrides = parse_overrides(target_config, drafter_config, taps, generation_config)
    pair = models.open_pair(target, drafter, overrides)
    if draft_tokens and pair.drafter is None:
        raise Error("--draft-tokens needs a --drafter")
    tokenizer = pair.tokenizer

    random_seed = placement.group.first_ranks_value("to pick a seed", str(secrets.randbits(32)))
    chosen_seed = int(random_seed) if seed is None else seed
    penalties = repetition_penalty, presence_penalty, frequency_penalty
    settings = Settings(max_tokens, temperature, top_k, top_p, chosen_seed, ignore_eos, *penalties)
    spec = _native.Engine.describe(pair.target)
    # Seeds are reported, and many readers of JSON make a double of a number.
    requests = _generate.make_requests(inputs, tokenizer, spec, settings, seed_bits=53)
    positions = max(request.positions for request in requests)
    engine = _generate.EngineSettings(
        placement.dtype,
        min(len(requests), _generate.PROMPTS_AT_ONCE),
        positions,
        kv_tokens,
        host_kv_tokens,
        MemorySettings([each.value for each in offload or []], unified_memory=unified_memory),
        prefix_reuse,
        check_ranks,
        draft_tokens or 0,
        taps=overrides.taps,
    ).start(placement.group, pair.target, pair.drafter)
    if placement.first_rank > 0:
        for _ in _generate.run(engine, inputs, requests):
            pass
        return

    drafter_name = (drafter or TINY_DRAFTER.name) if pair.drafter else None
    samples = any(request.sampling.temperature for request in requests)
    _announce(target, drafter_name, placement, engine.transport, chosen_seed if samples else None)
    _name_default_penalties(spec, settings)
    if samples:
        _name_unused_advice(pair.target, requests)
    if (drafted := engine.drafter).taps:
        say(f"the drafter reads {models.describe_taps(drafted.taps, drafted.taps_source)}")
    warn(engine.warnings)
    for line in engine.offload_log if offload else []:
        say(line)
    printer = (
        JsonPrinter(tokenizer, placement.group.evidence)
        if as_json
        else TextPrinter(tokenizer, with_headings=len(inputs) > 1)
    )
    finished = []
    began = time.perf_counter()
    for completion in _generate.run(engine, inputs, requests):
        printer.show(completion)
        if completion.finished:
            finished.append(completion)
    _summarise(finished, time.perf_counter() - began, engine.kv_blocks())
    warn(engine.stats().warnings)
