"""The rows that move memory, each beside a plain pinned copy of as many bytes."""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from draftgraph import Drafter, RankGroup, _native, _plan
from draftgraph._bench.rows import Row, Workload
from draftgraph._commands.generate import EngineSettings

_MIB = 1 << 20
_PIECE_BYTES = 32 << 10
_SAMPLE_SECONDS = 0.001

Details = dict[str, float | str]


def _time_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began)


@contextmanager
def _rises(read: Callable[[], int]) -> Iterator[list[int]]:
    """How far above its start a figure is, sampled on a thread."""
    start, samples, done = read(), [0], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            samples.append(read() - start)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
        samples.append(read() - start)
    finally:
        done.set()
        thread.join()


def _private_bytes(mapped_file: Path) -> int:
    """All that is resident, but for the page cache that the checkpoint is mapped from."""
    mappings = re.findall(
        r"^[0-9a-f]+-[0-9a-f]+ (.*)\n(?:.*\n)*?Rss: *(\d+) kB",
        Path("/proc/self/smaps").read_text(errors="replace"),
        re.MULTILINE,
    )
    return sum(int(kib) << 10 for what, kib in mappings if str(mapped_file) not in what)


class MemoryRows:
    def __init__(self, group: _native.RankGroup, device: int) -> None:
        self._group = group
        self._rank = RankGroup._of(group, [device]).ranks[0]
        self._is_virtual = self._group.evidence == "cpu-model"
        self._repeats = 2 if self._is_virtual else 7
        self._most_bytes = _MIB if self._is_virtual else 1024 * _MIB

    def measure(self, row: Row) -> tuple[list[float], Details]:
        """The details have the row's floor, and its reach where that follows from the floor."""
        shape = _native.find_shape(row.model)
        match row.workload:
            case Workload.SCATTER_IN | Workload.SCATTER_OUT:
                return self._scatter(row.workload is Workload.SCATTER_IN)
            case Workload.LAYERWISE:
                load = _native.Load(row.batch, row.context)
                times = _native.time_rounds(self._group, shape, load, self._repeats, True).host
                return times, self._beside_link(times, _native.streamed_bytes(shape), slack=1.1)
            case Workload.WAKE:
                return self._wake(row)
            case Workload.LOAD:
                return self._load(row)
            case _:
                return self._plan(shape)

    def _beside_link(
        self, times: list[float], moved: int, slack: float | None = None, to_device: bool = True
    ) -> Details:
        plain = _native.time_plain_copy(self._group, self._most_bytes, to_device, self._repeats)
        floor_ms = median(plain) * moved / self._most_bytes
        details: Details = {
            "moved_mib": moved / _MIB,
            "link_gb_per_s": round(moved / floor_ms / 1e6, 1),
            "percent_of_link": round(100 * floor_ms / median(times), 1),
            "floor_ms": floor_ms,
        }
        return details | ({"reach_ms": floor_ms * slack} if slack and not self._is_virtual else {})

    def _scatter(self, to_device: bool) -> tuple[list[float], Details]:
        pieces = self._most_bytes // _PIECE_BYTES, _PIECE_BYTES
        times = _native.time_scattered_copy(self._group, *pieces, to_device, self._repeats)
        return times, self._beside_link(times, self._most_bytes, 1 / 0.9, to_device)

    @contextmanager
    def _saved_drafter(self, row: Row) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            _native.save_random_drafter(_native.find_shape(row.model), Path(folder))
            yield Path(folder)

    def _wake(self, row: Row) -> tuple[list[float], Details]:
        rank = self._rank
        with self._saved_drafter(row) as folder:
            drafter = Drafter(rank, folder)
        weights = rank.memory_use.current.weights
        sleeps, wakes = zip(
            *((_time_ms(drafter.sleep), _time_ms(drafter.wake)) for _ in range(self._repeats)),
            strict=True,
        )
        details: Details = {"first_sleep_ms": sleeps[0], "later_sleep_ms": median(sleeps[1:])}
        return list(wakes), details | self._beside_link(list(wakes), weights)

    def _load(self, row: Row) -> tuple[list[float], Details]:
        rank, loaded, times = self._rank, [], []
        with self._saved_drafter(row) as folder:
            # Reading the figure holds up page faults, so that load is not one of those timed.
            with _rises(lambda: _private_bytes(folder)) as private:
                first_ms = _time_ms(lambda: loaded.append(Drafter(rank, folder)))
            for _ in range(self._repeats):
                loaded.clear()
                times.append(_time_ms(lambda: loaded.append(Drafter(rank, folder))))
        details: Details = {"private_mib": max(private) / _MIB, "watched_first_ms": first_ms}
        return times, details | self._beside_link(times, rank.memory_use.current.weights)

    def _plan(self, shape: _native.ModelShape) -> tuple[list[float], Details]:
        models = _native.random_target(shape), _native.random_drafter(shape)
        settings = EngineSettings(_native.DType.bf16, 8, 64 if self._is_virtual else 4096)
        plans: list[_plan.MemoryPlan] = []
        times = [
            _time_ms(
                lambda: plans.extend(_plan.plan_group(lambda g: settings.start(g, *models), 1))
            )
            for _ in range(2)
        ]
        with _rises(lambda: -self._group.available_memory()) as taken:
            engine = settings.start(self._group, *models)
            for seed in range(settings.max_batch):
                prompt = [seed] * (settings.max_context * 3 // 4)
                sampling = _native.Sampling(1, 0, 1, seed, None, None, None)
                engine.submit(_native.Request(prompt, 8, sampling, ignore_eos=True, stop_tokens=[]))
            while not engine.idle():
                engine.step()
        planned = plans[0].device.peak.total
        return times, {
            "planned_mib": planned / _MIB,
            "measured_mib": max(taken) / _MIB,
            "percent_off": round(100 * (planned / max(taken) - 1), 2),
        }
