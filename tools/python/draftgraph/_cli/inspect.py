"""draftgraph inspect"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from draftgraph import Error, MemorySettings, _native
from draftgraph._cli.options import (
    BackendOption,
    ConfigOption,
    DraftTokensOption,
    HostKvTokensOption,
    KvTokensOption,
    OffloadOption,
    TapsOption,
    one_prompt_file,
    parse_overrides,
    warn,
)
from draftgraph._commands import generate, inspect_output, readings
from draftgraph._commands.inspect import Inspection, Report
from draftgraph._commands.models import Overrides, open_pair
from draftgraph._commands.placement import MAX_RANKS, Backend, Precision, place
from draftgraph._commands.prompts import read_prompts
from draftgraph._commands.trials import Trials
from draftgraph._models import LOOKUP


def _report(
    model: str,
    drafter: str | None,
    target: str | None,
    settings: generate.EngineSettings,
    world_size: int,
    overrides: Overrides,
) -> Report:
    with TemporaryDirectory() as scratch:
        inspection = Inspection(settings, world_size, overrides, Path(scratch))
        try:
            if target is not None:
                report = inspection.embedded(model, target)
            elif drafter is not None:
                report = inspection.engine(model, drafter)
            else:
                report = inspection.alone(model)
        except Error as error:  # a stand-in's folder is named after its hub id
            raise Error(str(error).replace(f"{scratch}/", ""), error.code) from error
    report.warnings[:] = [warning.replace(f"{scratch}/", "") for warning in report.warnings]
    return report


def inspect(
    model: Annotated[str, Argument(metavar="DIR|HUB_ID", help="A target or a drafter.")],
    drafter: Annotated[
        str | None, Option(metavar="DIR|HUB_ID|ngram", help="Plan the engine, with this drafter.")
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="DIR|HUB_ID", help="Plan the drafter in a server with this target."),
    ] = None,
    draft_tokens: DraftTokensOption = None,
    taps: TapsOption = None,
    target_config: ConfigOption = None,
    drafter_config: ConfigOption = None,
    try_readings: Annotated[
        bool,
        Option("--try", help="Draft a sample under each plausible reading of the drafter's files."),
    ] = False,
    prompts: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", callback=one_prompt_file, help="For --try. Default: the target's own."
        ),
    ] = None,
    backend: BackendOption = Backend.AUTO,
    tp: Annotated[int, Option(min=1, max=MAX_RANKS, help="Ranks to shard over.")] = 1,
    dtype: Annotated[
        Precision, Option(help="auto is bf16, or fp32 with --backend cpu.")
    ] = Precision.AUTO,
    max_batch: Annotated[int, Option(min=1, max=generate.MAX_BATCH, help="Requests at once.")] = 8,
    max_context: Annotated[int, Option(min=2, max=2**24, help="Tokens of one request.")] = 4096,
    kv_tokens: KvTokensOption = generate.DEFAULT_KV_TOKENS,
    host_kv_tokens: HostKvTokensOption = 0,
    offload: OffloadOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with sizes in bytes.")] = False,
) -> None:
    """Show a checkpoint, how it shards, and the memory that it would take.

    Without --try it needs no GPU, and fetches no weights.
    """
    drafter = None if drafter == "none" else drafter
    if model == LOOKUP:
        raise Error("prompt lookup has no files; inspect a target, with --drafter ngram")
    if drafter is not None and target is not None:
        raise Error("give a target with --drafter, or a drafter with --target, but not both flags")
    if try_readings and drafter is None and target is None:
        raise Error("--try runs a pair, so it needs --drafter or --target")
    if not try_readings and (prompts or backend is not Backend.AUTO):
        raise Error("--prompts and --backend are for --try")
    given = read_prompts(prompts[0]) if prompts else None
    overrides = parse_overrides(target_config, drafter_config, taps)
    if dtype is Precision.AUTO and backend is Backend.CPU:
        dtype = Precision.FP32
    settings = generate.EngineSettings(
        _native.DType["bf16" if dtype is Precision.AUTO else dtype.value],
        max_batch,
        max_context,
        kv_tokens,
        host_kv_tokens,
        MemorySettings([each.value for each in offload or []]),
        draft_tokens=draft_tokens or 0,
        taps=overrides.taps,
    )
    report = _report(model, drafter, target, settings, tp, overrides)
    if not as_json:
        inspect_output.print_text(report)
    warn(report.warnings)

    comparison = None
    if try_readings:
        placement = place(backend, dtype, tp)
        pair = open_pair(target or model, drafter or model, overrides)
        trials = Trials(placement, pair, settings.draft_tokens)
        sample = given or trials.sample_prompts(readings.SAMPLES)
        show = (lambda _: None) if as_json else inspect_output.print_reading
        search = readings.Search(trials, pair, overrides, sample, show)
        unseen = [line for line in trials.warnings if line not in report.warnings]  # in a plan
        report.warnings.extend(unseen)
        warn(unseen)
        comparison = search.run(placement.group.evidence)
    if as_json:
        print(inspect_output.to_json(report, comparison), flush=True)
    elif comparison:
        inspect_output.print_verdict(comparison)
