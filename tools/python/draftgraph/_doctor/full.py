"""The checks that --full adds."""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import get_args

from draftgraph import Error, Rank, _native
from draftgraph._doctor.checks import Check, Evidence, missing_hardware
from draftgraph._doctor.machine import Machine
from draftgraph._low_rank import Method

FAMILIES = ("bert", "roberta", "t5", "distilbert", "gpt2")
VARIANTS = ("svd-linear", "performer", "local-global")
_FIRST_WITH_BF16 = 80
_MOST_CARDS = 8
_SUMS = 100


def versions() -> dict[str, str]:
    """Of the packages that the suite needs."""
    found, problems = {}, []
    for package in ("torch", "transformers"):
        try:
            found[package] = str(importlib.import_module(package).__version__)
        except Exception as error:  # a broken installation can raise anything
            problems.append(f"{package}: {error}")
    if problems:
        raise Error(
            f"--full needs PyTorch and transformers ({'; '.join(problems)}); "
            f"run {sys.executable} -m pip install torch transformers"
        )
    return found


def _on_one_device(machine: Machine, evidence: Evidence) -> Iterator[Check]:
    from draftgraph._doctor.suite import rows

    virtual, missing = evidence is Evidence.CPU_MODEL, missing_hardware(machine, evidence)
    no_bf16 = ""
    if not virtual and machine.cards and machine.cards[0].compute_capability < _FIRST_WITH_BF16:
        no_bf16 = f"the {machine.cards[0].name} has no bf16"

    def check(name: str, row: Callable[[Rank], str], obstacle: str = "") -> Check:
        run = partial(rows.carry_out, row, virtual)
        return Check(evidence, name, run, missing or obstacle, bool(missing))

    for family in FAMILIES:
        yield check(family, partial(rows.family, name=family))
    for variant in VARIANTS:
        for precision, obstacle in (("fp16", ""), ("bf16", no_bf16)):
            row = partial(rows.attention_variant, variant=variant, precision=precision)
            yield check(f"{variant}-{precision}", row, obstacle)
    for method in get_args(Method):
        yield check(f"compress-{method}", partial(rows.compression, method=method))
    yield check("training-step", rows.training_step)
    if not virtual:
        yield check("peak-memory", rows.peak_memory)


def _all_reduce(machine: Machine, evidence: Evidence) -> Check:
    missing = missing_hardware(machine, evidence)
    if evidence is Evidence.CPU_MODEL or missing or machine.driver is None:
        subject = _native.Subject(_native.make_cpu_driver(4), [0, 1, 2, 3])
    else:
        subject = _native.Subject(machine.driver, machine.distinct_cards()[:_MOST_CARDS])
    run = partial(subject.check_sums, _native.Transport.auto, _SUMS)
    return Check(evidence, "all-reduce", run, missing, bool(missing))


def plan(machine: Machine, evidence: Evidence) -> Iterator[Check]:
    if evidence is not Evidence.TWO_GPU:
        yield from _on_one_device(machine, evidence)
    if evidence is not Evidence.ONE_GPU:
        yield _all_reduce(machine, evidence)
