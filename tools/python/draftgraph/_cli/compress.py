"""draftgraph compress"""

import json
import signal
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from draftgraph import Error
from draftgraph._cli.options import (
    BackendOption,
    ConfigOption,
    DtypeOption,
    expand_home,
    one_prompt_file,
    parse_overrides,
)
from draftgraph._commands import compress as _compress
from draftgraph._commands import models
from draftgraph._commands.new_folder import expect_free
from draftgraph._commands.placement import MAX_RANKS, Backend, Precision, place
from draftgraph._commands.prompts import read_prompts
from draftgraph._low_rank import DEFAULT_MAX_ERROR
from draftgraph._terminal import printable, say


class Method(StrEnum):
    DIRECT_SVD = "direct-svd"
    SVD_LINEAR = "svd-linear"
    ACTIVATION_SVD = "activation-svd"


class Part(StrEnum):
    HEAD = "head"
    MLP = "mlp"
    ATTENTION = "attention"


def _print_report(report: _compress.Report, output: Path) -> None:
    print(f"wrote {printable(output)}, by {report.method}")
    for matrix in report.matrices:
        read = matrix.weights_read
        result = f"rank {matrix.rank}" if matrix.rank else "left dense"
        if matrix.name == "lm_head" and report.shortlist:
            result += f" and a shortlist of {report.shortlist}"
        error = "error" if matrix.rank else "as factors would have error"
        print(
            f"{matrix.name} {list(matrix.shape)}: {result}, {error} {matrix.error:.3f}, "
            f"weights read {read.before:,} -> {read.after:,}"
        )
    stored, length = report.stored_bytes, report.accepted_length
    print(f"stored size {stored.before / 2**20:,.2f} -> {stored.after / 2**20:,.2f} MiB")
    print(
        f"mean accepted length {length.before:.2f} -> {length.after:.2f}, "
        f"greedy on {report.prompts} prompts [{report.evidence}]",
        flush=True,
    )


def compress(
    output: Annotated[Path, Argument(metavar="NEW_FOLDER", callback=expand_home)],
    drafter: Annotated[
        str | None, Option(metavar="DIR|HUB_ID", help="What to compress. Default: the bundled one.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="DIR|HUB_ID", help="Its target. Default: the bundled one.")
    ] = None,
    target_config: ConfigOption = None,
    drafter_config: ConfigOption = None,
    method: Method = Method.ACTIVATION_SVD,
    rank: Annotated[
        int | None,
        Option(min=1, max=2**16, help="Of the factors. Default: an eighth of the hidden size."),
    ] = None,
    part: Annotated[
        list[Part] | None, Option(help="What to factor; repeatable. Default: the head.")
    ] = None,
    shortlist: Annotated[
        int | None,
        Option(min=1, max=2**21, help="Tokens scored exactly. Default: 1 in 8, and at most 1024."),
    ] = None,
    max_error: Annotated[
        float | None,
        Option(help=f"Past which svd-linear leaves a matrix dense. Default: {DEFAULT_MAX_ERROR}."),
    ] = None,
    calibration: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            callback=one_prompt_file,
            help="Prompts for activation-svd. Default: the target's samples.",
        ),
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            callback=one_prompt_file,
            help="Prompts for the accepted length. Default: other samples.",
        ),
    ] = None,
    samples: Annotated[int, Option(min=1, max=4096, help="How many, for each of those.")] = 32,
    device: Annotated[int, Option(min=0, max=MAX_RANKS - 1)] = 0,
    backend: BackendOption = Backend.AUTO,
    dtype: DtypeOption = Precision.AUTO,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Write a drafter with low-rank matrices, and report their errors, its size and its accepted length."""  # noqa: E501
    parts = [each.value for each in part or [Part.HEAD]]
    if calibration and method is not Method.ACTIVATION_SVD:
        raise Error("--calibration is for --method activation-svd")
    if max_error is not None and (method is not Method.SVD_LINEAR or not 0 <= max_error <= 1):
        raise Error("--max-error takes 0 to 1, and is for --method svd-linear")
    if shortlist and Part.HEAD not in parts:
        raise Error("--shortlist is for --part head")
    overrides = parse_overrides(target_config, drafter_config, None)
    plan = _compress.Plan(
        method.value,
        rank or 0,
        parts,
        shortlist or 0,
        DEFAULT_MAX_ERROR if max_error is None else max_error,
        samples,
        read_prompts(calibration[0]) if calibration else None,
        read_prompts(prompts[0]) if prompts else None,
        overrides.drafter_config or {},
    )
    expect_free(output)
    placement = place(backend, dtype, devices=[device])
    pair = models.open_pair(target, drafter, overrides)
    if pair.drafter_folder is None:
        raise Error("give --drafter a checkpoint to compress")
    # Python's handler would wait for a factorisation, which can take minutes.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    report = _compress.Compression(placement, pair, plan).write(pair.drafter_folder, output, say)
    if as_json:
        print(json.dumps(asdict(report), indent=2), flush=True)
    else:
        _print_report(report, output)
