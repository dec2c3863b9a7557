"""draftgraph bench"""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from draftgraph import Error
from draftgraph._bench import chart, floors, report, rows, run, table
from draftgraph._bench.sweep import points as sweep
from draftgraph._bench.sweep.chart import draw_sweep
from draftgraph._bench.sweep.table import print_sweep
from draftgraph._cli.options import (
    BackendOption,
    DevicesOption,
    expand_home,
    parse_devices,
)
from draftgraph._commands.placement import MAX_RANKS, Backend, Precision, place
from draftgraph._commands.request_settings import INT32_MAX
from draftgraph._terminal import say


def _check_sweep(
    names: list[str], every_batch: bool, ranks: int, asked: list[rows.Baseline] | None
) -> None:
    if len(names) > 1 or every_batch:
        raise Error("sweep draws its own rows, so it goes with no other name or --every-batch")
    if ranks > 1:
        raise Error("sweep runs on one rank; drop --tp, or give --devices one card")
    if set(asked or []) - {rows.Baseline.VLLM}:
        raise Error("sweep has no PyTorch baseline; --baselines takes vllm or none")


def _show(results: report.Report, as_json: bool, chart_file: Path | None) -> None:
    is_sweep = results.seed is not None
    if as_json:
        print(results.to_json(), flush=True)
    else:
        (print_sweep if is_sweep else table.print_report)(results)
    if chart_file is not None:
        (draw_sweep if is_sweep else chart.draw)(results, chart_file)


def bench(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[ROW|GROUP]...",
            help="Rows, or the groups main (the default), draft-batch, verify-batch, round-batch, "
            "draft-context, verify-context, uneven, large, sweeps (those seven), drafters, greedy, "
            "accept, vllm, tp, python, memory, aims and all. Or sweep, alone: the draft step "
            "beside vLLM's at random points.",
        ),
    ] = None,
    every_batch: Annotated[
        bool, Option("--every-batch", help="Give the batch groups a row for each of 1 to 64.")
    ] = False,
    seed: Annotated[
        int | None, Option(min=0, max=INT32_MAX, help="Of sweep's points. Default: 0.")
    ] = None,
    points: Annotated[
        int | None,
        Option(min=1, max=10_000, help=f"That sweep draws. Default: {sweep.DEFAULT_POINTS}."),
    ] = None,
    pairings: Annotated[
        int | None,
        Option(
            min=1,
            max=len(sweep.PAIRINGS),
            help="Of model, drafter and sampling that share sweep's points. Each takes a vLLM "
            f"engine. Default: {sweep.DEFAULT_PAIRINGS}.",
        ),
    ] = None,
    baselines: Annotated[
        str | None,
        Option(
            metavar="vllm,eager,graph,compile|none",
            help="vLLM, and PyTorch's three. Default, where installed: all for main, vllm and "
            "graph for the rest, and eager on the CPU.",
        ),
    ] = None,
    tp: Annotated[
        int | None, Option(min=1, max=MAX_RANKS, help="Time the draft step over this many ranks.")
    ] = None,
    devices: DevicesOption = None,
    backend: BackendOption = Backend.AUTO,
    tflops: Annotated[
        float, Option(help="The card's bf16 peak, for floors. The default is an H100's.")
    ] = floors.H100_TFLOPS,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    chart_file: Annotated[
        Path | None,
        Option("--chart", metavar="FILE.svg", callback=expand_home, help="Also draw the results."),
    ] = None,
    saved: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="FILE.json",
            callback=expand_home,
            help="Show saved results, and measure nothing.",
        ),
    ] = None,
) -> None:
    """Time parts of a round on random weights, beside their floors, vLLM and PyTorch."""
    if chart_file is not None:
        chart.check_drawable(chart_file)
    if not 0 < tflops < math.inf:
        raise Error(f"--tflops takes a positive number, not {tflops}")
    is_sweep = rows.SWEEP in (names or [])
    draws = (seed, points, pairings) != (None, None, None)
    if draws and not is_sweep:
        raise Error("--seed, --points and --pairings go only with sweep")
    if saved is None:
        asked = None if baselines is None else rows.parse_baselines(baselines)
        placement = place(backend, Precision.BF16, tp, parse_devices(devices))
        if is_sweep:
            _check_sweep(names or [], every_batch, len(placement.devices), asked)
            seed = seed or 0
            chosen = sweep.draw_rows(
                seed, points or sweep.DEFAULT_POINTS, pairings or sweep.DEFAULT_PAIRINGS
            )
        else:
            chosen = rows.choose_rows(names or [], len(placement.devices), every_batch)
        results = run.Run(placement, chosen, asked, tflops, say).measure()
        results.seed = seed
    elif draws or every_batch or baselines or tp or devices or tflops != floors.H100_TFLOPS:
        raise Error("--from measures nothing, so it goes only with names, --json and --chart")
    else:
        results = report.read_report(saved)
        if names:
            results.keep_only(names)
    _show(results, as_json, chart_file)
    raise typer.Exit(1 if results.failed else 0)
