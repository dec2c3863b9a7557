"""draftgraph sim"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from draftgraph import Error
from draftgraph._cli.options import (
    ProgramArgument,
    ReportOption,
    errors_as_not_checked,
    expand_home,
)
from draftgraph._watch import sim as _sim


def sim(
    command: ProgramArgument,
    devices: Annotated[int, Option(min=1, max=_sim.MAX_DEVICES, help="Virtual GPUs.")] = 2,
    seed: Annotated[int, Option(help="Picks the interleaving.")] = 0,
    report: ReportOption = None,
    dot: Annotated[
        Path | None,
        Option(metavar="DIR", callback=expand_home, help="Write each graph here, for Graphviz."),
    ] = None,
    integrated: Annotated[
        bool, Option("--integrated", help="The GPUs share the host's memory.")
    ] = False,
    patience: Annotated[
        float, Option(metavar="SECONDS", help="How long without progress is a deadlock.")
    ] = 2,
    fail: Annotated[
        list[str] | None,
        Option(metavar="CALL[:N]", help="Fail the Nth call of this name, or of 'any'."),
    ] = None,
    stall: Annotated[
        list[str] | None,
        Option(metavar="DEVICE[:N]", help="The device stops after N launches, copies and fills."),
    ] = None,
    kill: Annotated[
        list[str] | None, Option(metavar="DEVICE[:N]", help="The device dies, likewise.")
    ] = None,
) -> None:
    """Run a CUDA program on virtual GPUs, and report its capture, lifetime and ordering faults.

    Build it with nvcc -cudart shared. Copies, memsets, host functions and NCCL collectives really run. Kernel bodies do not run, unless the program registers a CPU twin.
    """  # noqa: E501
    with errors_as_not_checked():
        if not 0.001 <= patience <= 86_400:
            raise Error(f"--patience takes 0.001 to 86400 seconds, not {patience}")
        settings = _sim.Settings(
            devices,
            seed % 2**64,
            integrated,
            round(patience * 1000),
            [_sim.parse_failure(text) for text in fail or []],
            [_sim.parse_trouble("--stall", text, devices) for text in stall or []],
            [_sim.parse_trouble("--kill", text, devices) for text in kill or []],
        )
        status = _sim.run(command, settings, report, dot)
    raise typer.Exit(status)
