"""Which checks run under each evidence label, and what came of them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from draftgraph import TINY_DRAFTER, TINY_TARGET, Error, _native
from draftgraph._doctor.machine import Machine


class Evidence(StrEnum):
    CPU_MODEL = "cpu-model"
    ONE_GPU = "one-gpu"
    TWO_GPU = "two-gpu"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    evidence: Evidence
    name: str
    run: Callable[[], str]
    obstacle: str = ""  # why it cannot run here
    lacks_hardware: bool = False


@dataclass(frozen=True)
class Result:
    evidence: Evidence
    name: str
    status: Status
    detail: str
    seconds: float = 0


_PEER_REPLAYS = {Evidence.CPU_MODEL: 100, Evidence.ONE_GPU: 100_000, Evidence.TWO_GPU: 1_000_000}
_NCCL_REPLAYS = {Evidence.CPU_MODEL: 100, Evidence.ONE_GPU: 1000, Evidence.TWO_GPU: 10_000}


def _tokens(subject: _native.Subject, transport: _native.Transport) -> str:
    target, drafter = map(_native.open_checkpoint, (TINY_TARGET, TINY_DRAFTER))
    return subject.check_tokens(target, drafter, transport)


def _long_contexts(subject: _native.Subject) -> str:
    target, drafter = map(_native.open_checkpoint, (TINY_TARGET, TINY_DRAFTER))
    reference = _native.Subject(_native.make_cpu_driver(1), [0])
    return subject.check_long_contexts(reference, target, drafter)


def missing_hardware(machine: Machine, evidence: Evidence) -> str:
    if evidence is Evidence.TWO_GPU and machine.two_cards() is None:
        return f"needs two distinct cards, and found {len(machine.distinct_cards())}"
    return (
        "needs a GPU, and found none" if evidence is Evidence.ONE_GPU and not machine.cards else ""
    )


def plan(machine: Machine, evidence: Evidence) -> Iterator[Check]:
    virtual, one_card = evidence is Evidence.CPU_MODEL, evidence is Evidence.ONE_GPU
    driver = _native.make_cpu_driver(2) if virtual or not machine.driver else machine.driver
    devices = [0, 0] if one_card else [0, 1] if virtual else machine.two_cards() or [0, 1]
    missing = missing_hardware(machine, evidence)
    no_nccl = no_peers = ""
    if not virtual and not missing:
        nccl = _native.cuda_versions().nccl
        no_nccl = f"NCCL is {nccl}" if nccl.startswith("none") else ""
        if not one_card and not (machine.can_map(*devices) and machine.can_map(*devices[::-1])):
            no_peers = "the cards have no peer access"

    def check(name: str, run: Callable[[], str], obstacle: str = "") -> Check:
        return Check(evidence, name, run, missing or obstacle, bool(missing))

    pair = _native.Subject(driver, devices)
    # NCCL takes one thread on each card.
    over_nccl = _native.Subject(driver, [0]) if one_card else pair
    transport = _native.Transport
    yield check("capture-discipline", pair.check_discipline)
    if not one_card:
        yield check("wrong-device", pair.check_wrong_device)
    peer_sums = partial(pair.check_sums, transport.peer, _PEER_REPLAYS[evidence])
    yield check("peer-exchange", peer_sums, no_peers)
    nccl_sums = partial(over_nccl.check_sums, transport.nccl, _NCCL_REPLAYS[evidence])
    yield check("nccl-in-graphs", nccl_sums, no_nccl)
    yield check("tp2-tokens", partial(_tokens, pair, transport.auto))
    if one_card:
        yield check("long-contexts", partial(_long_contexts, pair))
    else:
        yield check("tp2-tokens-over-nccl", partial(_tokens, pair, transport.nccl), no_nccl)


def carry_out(check: Check, required: bool) -> Result:
    if check.obstacle:
        status = Status.FAILED if required and check.lacks_hardware else Status.SKIPPED
        return Result(check.evidence, check.name, status, check.obstacle)
    began = time.perf_counter()
    try:
        status, detail = Status.PASSED, check.run()
    except Error as error:
        status, detail = Status.FAILED, str(error)
    return Result(check.evidence, check.name, status, detail, time.perf_counter() - began)
