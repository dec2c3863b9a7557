"""Turns the records that a watched program leaves into findings for people and for --report."""

import json
import sys
import tempfile
from dataclasses import asdict, dataclass
from typing import Any, TextIO

from draftgraph import Error
from draftgraph._terminal import printable
from draftgraph._watch.frames import Frame, frames_to_show


@dataclass(frozen=True)
class Site:
    role: str
    call: str
    frames: list[Frame]  # innermost first


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    sites: list[Site]
    process: int

    def text(self, main_process: int) -> str:
        lines = [f"draftgraph: {self.rule}: {self.message}"]
        if self.process != main_process:
            lines.append(f"  in child process {self.process}")
        for site in self.sites:
            lines.append(f"  {site.role} {site.call}")
            lines += [f"      in {frame.function} at {frame.location}" for frame in site.frames]
        return "\n".join(map(printable, lines))


class Reporter:
    """Prints each finding to stderr and writes it to the report, as soon as its rule is certain."""

    def __init__(self, report: TextIO | None, main_process: int) -> None:
        self.rules: list[str] = []
        self.notes: set[str] = set()
        self._report = report
        self._main_process = main_process
        self._provisional: dict[str, dict[str, Any]] = {}

    def take(self, line: str) -> None:
        try:
            record = json.loads(line)
        except ValueError as error:
            raise Error(f"a finding was cut short; is {tempfile.gettempdir()} full?") from error
        if "note" in record:
            self.notes.add(record["note"])
        elif record["provisional"]:
            self._provisional[record["id"]] = record
        else:
            self._provisional.pop(record["id"], None)
            if record["rule"] == "deadlock":
                self.finish()
            self._publish(record)

    def finish(self) -> None:
        for record in self._provisional.values():
            self._publish(record)
        self._provisional.clear()

    def _publish(self, record: dict[str, Any]) -> None:
        sites = [
            Site(site["role"], site["call"], frames_to_show(site["frames"], site["python"]))
            for site in record["sites"]
        ]
        # Ranks that run the same code have the same sites.
        distinct = [site for place, site in enumerate(sites) if site not in sites[:place]]
        finding = Finding(record["rule"], record["message"], distinct, record["process"])
        self.rules.append(finding.rule)
        print(finding.text(self._main_process), file=sys.stderr, flush=True)
        if self._report:
            print(json.dumps(asdict(finding)), file=self._report, flush=True)
