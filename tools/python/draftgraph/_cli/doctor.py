"""draftgraph doctor"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from draftgraph._cli.options import expand_home
from draftgraph._doctor import run as doctor_run
from draftgraph._doctor.checks import Evidence
from draftgraph._doctor.machine import Machine


def doctor(
    require: Annotated[
        list[Evidence] | None,
        Option(help="Fail, rather than skip, if the machine lacks the hardware for this label."),
    ] = None,
    junit: Annotated[
        Path | None,
        Option(
            metavar="FILE.xml", callback=expand_home, help="Also write the results as JUnit XML."
        ),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="Also capture real models. Needs PyTorch and transformers.")
    ] = False,
) -> None:
    """Show this machine's devices, versions and transport, and run the checks that it allows."""
    raise typer.Exit(0 if doctor_run.run(Machine.find(), require or [], junit, full) else 1)
