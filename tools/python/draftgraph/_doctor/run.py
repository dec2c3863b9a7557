"""Shows the machine, and then each check as it finishes."""

from pathlib import Path

from draftgraph._doctor import full, junit
from draftgraph._doctor.checks import Evidence, Status, carry_out, plan
from draftgraph._doctor.machine import Machine
from draftgraph._terminal import printable


def run(machine: Machine, required: list[Evidence], junit_file: Path | None, is_full: bool) -> bool:
    """Returns whether nothing failed."""
    packages = full.versions() if is_full else {}
    if junit_file is not None:
        # A bad path is found before the checks, and a crash leaves no earlier report behind.
        junit_file.write_bytes(b"")
    facts = machine.facts() | packages
    for name, value in facts.items():
        print(printable(f"{name:<13} {value}"))
    print(flush=True)

    results = []
    for evidence in Evidence:
        for check in (*plan(machine, evidence), *(full.plan(machine, evidence) if is_full else ())):
            result = carry_out(check, evidence in required)
            results.append(result)
            print(
                f"{evidence:<10} {check.name:<23} {result.status:<8} {printable(result.detail)}",
                flush=True,
            )
    counts = {status: sum(result.status is status for result in results) for status in Status}
    print("\n" + ", ".join(f"{count} {status.lower()}" for status, count in counts.items()))
    if junit_file is not None:
        junit_file.write_bytes(junit.to_xml(facts, results))
    return counts[Status.FAILED] == 0
