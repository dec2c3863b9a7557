"""Runs a program whose processes leave findings in a file, as under `sim` and `check`."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from draftgraph import Error, _terminal
from draftgraph._watch.findings import Reporter

POLL_SECONDS = 0.02
NOT_CHECKED_STATUS = 2


def say(message: str) -> None:
    _terminal.say(f"draftgraph: {message}")


@dataclass(frozen=True)
class Outcome:
    status: int  # the program's; negative for a signal
    rules: list[str]
    notes: set[str]

    def conclude(self) -> int:
        """Says how it ended, and returns our exit status."""
        if self.status < 0 and "deadlock" not in self.rules:
            say(f"the program ended with signal {-self.status} ({signal.strsignal(-self.status)})")
        if count := len(self.rules):
            say(f"{count} finding{'s' * (count > 1)}")
        if self.status < 0:
            return 128 - self.status
        return self.status or (1 if self.rules else 0)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="draftgraph-") as folder:
        yield Path(folder)


def _follow(program: "subprocess.Popen[bytes]", records: TextIO, reporter: Reporter) -> int:
    unfinished_line = ""
    while True:
        with suppress(subprocess.TimeoutExpired):
            program.wait(POLL_SECONDS)
        *lines, unfinished_line = (unfinished_line + records.read()).split("\n")
        for line in lines:
            reporter.take(line)
        if program.returncode is not None:
            reporter.finish()
            if unfinished_line and not reporter.rules:  # it must not pass for a clean run
                reporter.take(unfinished_line)
            return program.returncode
        if "deadlock" in reporter.rules:
            program.kill()  # the process that was stuck may have been its child


def _check_paths(command: list[str], report: Path | None) -> None:
    program = shutil.which(command[0])
    if not program:
        hint = f"; try ./{command[0]}" if shutil.which(f"./{command[0]}") else ""
        raise Error(f"'{command[0]}' is not a program that can be run{hint}")
    if not report or not report.is_file():
        return
    if report.samefile(program):
        raise Error("--report would overwrite the program")
    for argument in command[1:]:
        with suppress(OSError):  # most arguments are not files
            if report.samefile(argument):
                raise Error(f"--report would overwrite the program's own '{argument}'")


def run(
    command: list[str], environment: Mapping[str, str], records: Path, report: Path | None
) -> Outcome:
    _check_paths(command, report)
    with ExitStack() as stack:
        report_file = stack.enter_context(report.open("w")) if report else None
        lines = stack.enter_context(records.open("w+", encoding="utf-8"))
        program = subprocess.Popen(command, env=environment, close_fds=False)
        stack.callback(program.kill)
        signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the program too
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
        reporter = Reporter(report_file, program.pid)
        status = _follow(program, lines, reporter)
    return Outcome(status, reporter.rules, reporter.notes)
