"""Makes ranks: all of them as threads, or one for each process."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Literal, TypeAlias, TypeVar

from draftgraph import _native
from draftgraph._arguments import int32, of_kind, one_of, real
from draftgraph._error import Error
from draftgraph._rank import Rank

T = TypeVar("T")
Transport: TypeAlias = Literal["auto", "peer", "nccl"]
_MOST_VIRTUAL_DEVICES = 64


@dataclass(frozen=True)
class Deadlines:
    """In seconds. All ranks must have the same."""

    host: float = 60  # for a silent rank in a collective call
    device: float = 10  # for a kernel or a collective that waits for a peer
    nccl_grace: float = 30  # after `device`, before NCCL is aborted


def _links(
    deadlines: Deadlines | None, transport: Transport, spare_sms: int | None
) -> tuple[_native.Deadlines, _native.TransportOptions]:
    given = of_kind("deadlines", Deadlines() if deadlines is None else deadlines, Deadlines)
    seconds = [real("a deadline", each) for each in astuple(given)]
    if not all(0.001 <= each <= 86_400 for each in seconds):
        raise Error(f"a deadline is 0.001 to 86400 seconds, but these are {deadlines}")
    return (
        _native.Deadlines(*(timedelta(seconds=each) for each in seconds)),
        _native.TransportOptions(
            one_of("transport", transport, _native.Transport.__members__),
            None if spare_sms is None else int32("spare_sms", spare_sms),
        ),
    )


def _driver(virtual: bool) -> _native.Driver:
    return _native.make_cpu_driver(_MOST_VIRTUAL_DEVICES) if virtual else _native.make_cuda_driver()


class RankGroup:
    """Ranks in one process. Rank i is on devices[i]: a GPU, or with `virtual` a model of one."""

    def __init__(
        self,
        devices: Sequence[int],
        *,
        virtual: bool = False,
        deadlines: Deadlines | None = None,
        transport: Transport = "auto",
        spare_sms: int | None = None,
    ) -> None:
        """spare_sms: SMs that a rank with peers leaves free for your collectives on other streams.
        0 is faster than the default, and safe if there are none."""
        self._start(_driver(virtual), devices, deadlines, transport, spare_sms)

    def _start(
        self,
        driver: _native.Driver,
        devices: Sequence[int],
        deadlines: Deadlines | None,
        transport: Transport,
        spare_sms: int | None = None,
    ) -> None:
        if not isinstance(devices, Iterable):
            raise Error(f"devices must list a device for each rank, not be {devices!r}")
        indices = [int32("a device", device) for device in devices]
        links = _links(deadlines, transport, spare_sms)
        self._adopt(_native.start_threads(driver, indices, *links), indices)

    @classmethod
    def _of(cls, native: _native.RankGroup, devices: Sequence[int]) -> "RankGroup":
        group = cls.__new__(cls)
        group._adopt(native, devices)
        return group

    def _adopt(self, native: _native.RankGroup, indices: Sequence[int]) -> None:
        self._native = native
        self.ranks = tuple(
            Rank(_native.Rank.of(self._native, i), shares_card=indices.count(device) > 1)
            for i, device in enumerate(indices)
        )

    def run(self, task: Callable[[Rank], T]) -> list[T]:
        """Runs `task` on a thread for each rank, as collective calls need. The first failure
        releases the ranks that wait, and is the one raised."""
        results: dict[int, T] = {}

        def run_one(index: int) -> None:
            results[index] = task(self.ranks[index])

        _native.run_on_ranks(self._native, run_one)
        return [results[rank.index] for rank in self.ranks]


def join(
    index: int,
    world_size: int,
    device: int,
    all_gather: Callable[[bytes], Sequence[bytes]],
    *,
    virtual: bool = False,
    deadlines: Deadlines | None = None,
    transport: Transport = "auto",
    spare_sms: int | None = None,
) -> Rank:
    """Collective. This process's rank. `all_gather` returns every rank's bytes, by index, and is
    used only here. draftgraph.torch.join() does this for a torch.distributed group."""
    place = int32("index", index), int32("world_size", world_size), int32("device", device)
    links = _links(deadlines, transport, spare_sms)
    group = _native.join(_driver(virtual), *place, lambda mine: list(all_gather(mine)), *links)
    return Rank(_native.Rank.of(group, index))
