"""draftgraph check"""

import typer

from draftgraph import Error
from draftgraph._cli.options import ProgramArgument, ReportOption, say
from draftgraph._watch import check as _check


def check(command: ProgramArgument, report: ReportOption = None) -> None:
    """Run a CUDA program on the real GPU, and report its capture and lifetime faults.

    The program needs no change: PyTorch, a statically linked runtime and child processes are all watched. A tensor that is freed inside a caching allocator is not seen.
    """  # noqa: E501
    try:
        status = _check.run(command, report)
    except (Error, OSError) as error:
        say(f"error: {error}")
        status = _check.NOT_CHECKED_STATUS  # 1 would mean a finding
    raise typer.Exit(status)
