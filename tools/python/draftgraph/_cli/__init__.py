"""The draftgraph command."""

import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from draftgraph import Error, __version__
from draftgraph._cli import (
    bench,
    bench_load,
    bench_schedule,
    check,
    compress,
    convert,
    doctor,
    generate,
    inspect,
    sim,
)
from draftgraph._terminal import say


class _Commands(TyperGroup):
    """`bench` takes the names of rows, so its subcommands are commands of two words."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        both = " ".join(args[:2])
        return super().resolve_command(ctx, [both, *args[2:]] if both in self.commands else args)


app = typer.Typer(
    cls=_Commands,
    help="Speculative decoding in tensor-parallel CUDA graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(generate.generate)
app.command()(inspect.inspect)
app.command()(compress.compress)
app.command()(convert.convert)
app.command(context_settings={"allow_interspersed_args": False})(sim.sim)
app.command(context_settings={"allow_interspersed_args": False})(check.check)
app.command()(bench.bench)
app.command("bench load")(bench_load.load)
app.command("bench schedule")(bench_schedule.schedule)
app.command()(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"draftgraph {__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


def _exit_with(error: object) -> NoReturn:
    say(f"error: {error}")
    sys.exit(1)


def main() -> None:
    if sys.stderr is None:
        # Or print() would fall back on stdout, and the next file would take the descriptor.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        sys.stderr = os.fdopen(2, "w", errors="replace")
    if sys.stdout is None:
        _exit_with("standard output is closed")
    # A model may write any character, whatever the terminal can show.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="draftgraph")
    except Error as error:
        _exit_with(error)
    except OSError as error:
        # Output that could not be written would be tried again at exit, with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _exit_with(error)
