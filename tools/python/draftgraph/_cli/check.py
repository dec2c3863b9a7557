"""draftgraph check"""

import typer

from draftgraph._cli.options import ProgramArgument, ReportOption, errors_as_not_checked
from draftgraph._watch import check as _check


def check(command: ProgramArgument, report: ReportOption = None) -> None:
    """Run a CUDA program on the real GPU, and report its capture and lifetime faults.

    The program needs no change: PyTorch, a statically linked runtime and child processes are all watched. A tensor that is freed inside a caching allocator is not seen.
    """  # noqa: E501
    with errors_as_not_checked():
        status = _check.run(command, report)
    raise typer.Exit(status)
