"""draftgraph bench load"""

from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from tokenizers import Tokenizer
from typer import Option

from draftgraph import TINY_DRAFTER, TINY_TARGET, Error, _native
from draftgraph._bench import chart, load_report
from draftgraph._bench.load import replay
from draftgraph._cli.options import (
    BackendOption,
    ConfigOption,
    DevicesOption,
    DrafterOption,
    DraftTokensOption,
    DtypeOption,
    FrequencyPenaltyOption,
    GenerationConfigOption,
    IgnoreEosOption,
    KvTokensOption,
    MaxTokensOption,
    PresencePenaltyOption,
    RepetitionPenaltyOption,
    TapsOption,
    TargetOption,
    TemperatureOption,
    TopKOption,
    TopPOption,
    TpOption,
    expand_home,
    one_prompt_file,
    parse_devices,
    parse_overrides,
    warn,
)
from draftgraph._commands import generate
from draftgraph._commands.models import Overrides, open_pair
from draftgraph._commands.placement import Backend, Precision, place
from draftgraph._commands.prompts import read_prompts
from draftgraph._commands.request_settings import Settings

MAX_REQUESTS = 1_000_000


def _open_models(
    target: str | None, drafter: str | None, shape: str | None, overrides: Overrides
) -> tuple[str, _native.Checkpoint, _native.Checkpoint | None, Tokenizer | None]:
    if shape is None:
        pair = open_pair(target, drafter, overrides)
        name = target or TINY_TARGET.name
        if pair.drafter is not None:
            name += f" with {drafter or TINY_DRAFTER.name}"
        return name, pair.target, pair.drafter, pair.tokenizer
    if target is not None or drafter is not None:
        raise Error("--shape makes up both models, so it goes with neither --target nor --drafter")
    if overrides != Overrides():
        raise Error("--shape makes up both models, so it takes no --taps and no config")
    sizes = _native.find_shape(shape)
    drafting = _native.random_drafter(sizes) if sizes.drafts else None
    return f"random weights at {shape}'s shape", _native.random_target(sizes), drafting, None


def load(
    prompts: Annotated[
        list[Path],
        Option(
            metavar="FILE", callback=one_prompt_file, help='JSON Lines with "text" or "prompt_ids".'
        ),
    ],
    concurrency: Annotated[
        int, Option(min=1, max=MAX_REQUESTS, help="Requests in flight; those past 1,024 wait.")
    ] = 8,
    requests: Annotated[
        int | None,
        Option(min=1, max=MAX_REQUESTS, help="Default: one for each prompt. More go round again."),
    ] = None,
    target: TargetOption = None,
    drafter: DrafterOption = None,
    shape: Annotated[
        str | None, Option(metavar="qwen3-4b", help="Random weights in place of both models.")
    ] = None,
    draft_tokens: DraftTokensOption = None,
    taps: TapsOption = None,
    target_config: ConfigOption = None,
    drafter_config: ConfigOption = None,
    generation_config: GenerationConfigOption = None,
    schedule: Annotated[
        bool, Option("--schedule", help="Add a run with the confidence scheduler.")
    ] = False,
    max_tokens: MaxTokensOption = None,
    temperature: TemperatureOption = 0.0,
    top_k: TopKOption = 0,
    top_p: TopPOption = 1.0,
    repetition_penalty: RepetitionPenaltyOption = None,
    presence_penalty: PresencePenaltyOption = None,
    frequency_penalty: FrequencyPenaltyOption = None,
    seed: int = 0,
    ignore_eos: IgnoreEosOption = False,
    kv_tokens: KvTokensOption = generate.DEFAULT_KV_TOKENS,
    prefix_reuse: Annotated[
        bool, Option(help="Off by default, since prompts that go round again would be free.")
    ] = False,
    tp: TpOption = None,
    devices: DevicesOption = None,
    backend: BackendOption = Backend.AUTO,
    dtype: DtypeOption = Precision.AUTO,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    chart_file: Annotated[
        Path | None,
        Option("--chart", metavar="FILE.svg", callback=expand_home, help="Also draw the results."),
    ] = None,
) -> None:
    """Replay prompts through the engine, with and without the drafter."""
    if chart_file is not None:
        chart.check_drawable(chart_file)
    inputs = read_prompts(prompts[0])
    inputs = list(islice(cycle(inputs), requests or len(inputs)))
    placement = place(backend, dtype, tp, parse_devices(devices))
    overrides = parse_overrides(target_config, drafter_config, taps, generation_config)
    models, target_model, draft_model, tokenizer = _open_models(target, drafter, shape, overrides)
    if draft_model is None and (draft_tokens or schedule):
        raise Error("--draft-tokens and --schedule need a --drafter")
    penalties = repetition_penalty, presence_penalty, frequency_penalty
    sampling = Settings(max_tokens, temperature, top_k, top_p, seed, ignore_eos, *penalties)
    made = generate.make_requests(
        inputs, tokenizer, _native.Engine.describe(target_model), sampling
    )
    concurrency = min(concurrency, len(made))
    plain = generate.EngineSettings(
        placement.dtype,
        min(concurrency, generate.MAX_BATCH),
        max(request.positions for request in made),
        kv_tokens,
        reuse_prefixes=prefix_reuse,
        round_after_last_token=False,
    )
    drafted = replace(plain, draft_tokens=draft_tokens or 0, taps=overrides.taps)
    runs: list[tuple[str, generate.EngineSettings, _native.Checkpoint | None]]
    runs = [("no drafter", plain, None)]
    if draft_model is not None:
        runs.append(("drafter", drafted, draft_model))
    if schedule:
        runs.append(("drafter, scheduled", replace(drafted, schedule_drafts=True), draft_model))

    work = list(zip(inputs, made, strict=True))
    results = []
    warnings: dict[str, None] = {}  # in order, and each once
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        # The last is the likeliest to be refused, and that should not come after a long run.
        for name, settings, drafting in reversed(runs):
            engine = settings.start(placement.group, target_model, drafting)
            advance = partial(bar.advance, bar.add_task(name, total=len(work)))
            results.append(replay(name, engine, work, concurrency, advance))
            warnings |= dict.fromkeys(engine.warnings + results[-1].stats.warnings)
            del engine  # before the next one needs its memory

    report = load_report.LoadReport(
        models,
        placement.describe(),
        placement.group.evidence,
        len(work),
        concurrency,
        results[::-1],
    )
    if as_json:
        print(report.to_json(), flush=True)
    else:
        load_report.print_table(report)
    warn(warnings)
    if chart_file is not None:
        load_report.draw(report, chart_file)
