"""A pytest plugin that runs ranks on virtual devices, with CPU tensors and a log of their calls."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pytest

from draftgraph import Deadlines, Error, RankGroup, _native
from draftgraph._arguments import integer
from draftgraph._group import Transport

__all__ = ["Call", "VirtualDevices", "virtual_devices"]


@dataclass(frozen=True)
class Call:
    # launch, launch_graph, begin_capture, create_stream, allocate, free, copy or zero
    kind: str
    device: int
    captured: bool  # these two are for launches
    name: str


class VirtualDevices:
    """Eight devices. `seed` chooses among the legal orders of their work."""

    def __init__(self, seed: int = 0) -> None:
        self._model = _native.LoggedModel(8, integer("seed", seed) % 2**64)

    def group(
        self,
        devices: Sequence[int],
        *,
        deadlines: Deadlines | None = None,
        transport: Transport = "auto",
    ) -> RankGroup:
        group = RankGroup.__new__(RankGroup)
        group._start(self._model.driver, devices, deadlines, transport)
        return group

    def calls(self, kind: str | None = None) -> list[Call]:
        """Those since clear(), oldest first."""
        if kind is not None and kind not in _native.CallKind.__members__:
            raise Error(f"the kinds of call are {', '.join(_native.CallKind.__members__)}")
        return [
            Call(call.kind.name, call.device, call.captured, call.name)
            for call in self._model.calls()
            if kind in (None, call.kind.name)
        ]

    def launches(self) -> list[Call]:
        return self.calls("launch")

    def clear(self) -> None:
        self._model.clear()

    def kill(self, device: int) -> None:
        """Makes a device fail for good, as when a card falls off its bus."""
        self._model.kill(device)

    def take_findings(self) -> list[str]:
        """The races, stale pointers and other faults that the model has seen since last time."""
        return self._model.take_findings()


@pytest.fixture
def virtual_devices() -> Iterator[VirtualDevices]:
    """A finding that the test has not taken fails it. DRAFTGRAPH_SEED sets the seed."""
    seed = os.environ.get("DRAFTGRAPH_SEED", "0")
    if not seed.isdecimal():
        raise Error(f"DRAFTGRAPH_SEED takes a whole number, not '{seed}'")
    devices = VirtualDevices(int(seed))
    yield devices
    if findings := devices.take_findings():
        pytest.fail("\n".join([f"with schedule seed {seed}:", *findings]), pytrace=False)
