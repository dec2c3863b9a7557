"""Measures draftgraph's side of each row, through the C++ workloads."""

import time
from dataclasses import replace
from statistics import median

from draftgraph import _native
from draftgraph._bench.memory import MemoryRows
from draftgraph._bench.rows import SWEEP, TOP_K, TOP_P, Row, Workload
from draftgraph._commands.placement import Backend, Precision, place

# TensorRT-LLM's authors give 6 to 7 us for its one-shot all-reduce between two H100s.
NVLINK_EXCHANGE_MS = 0.0065
_MIB = 1 << 20
_USUAL_MAX_BATCH = 64
_LONG_PREFILL_TOKENS = 8192
# As vLLM has before each of its steps there. Without it a card slows down to stay within its power.
_SWEEP_PAUSE_MS = 7

Measurement = tuple[float, dict[str, float | str]]


def loading_key(row: Row) -> tuple[str, str, str, int, int, str, bool]:
    """Rows with one key share a loaded model. Those that need much more room get their own."""
    room = "large" if row.batch > _USUAL_MAX_BATCH else ""
    if row.group in (SWEEP, "uneven") or row.group.endswith("context"):
        room = row.group
    has_no_q = row.is_greedy and row.workload is Workload.DRAFT  # an engine always has one
    return (row.workload.name, row.model, row.drafter, row.tokens, row.shards, room, has_no_q)


def _load_of(row: Row) -> _native.Load:
    top_k, top_p = (TOP_K, TOP_P) if row.workload is Workload.ACCEPT else (0, 1)
    temperature = 0 if row.is_greedy else 1
    return _native.Load(row.batch, row.context, row.contexts, temperature, top_k, top_p)


def _spread(times: list[float]) -> Measurement:
    return median(times), {"repeats": len(times), "min_ms": min(times), "max_ms": max(times)}


def _added_cost(whole: list[float], bare: list[float]) -> Measurement:
    ms, details = _spread([one - other for one, other in zip(whole, bare, strict=True)])
    return ms, details | {"added_to_ms": median(bare)}


class Session:
    def __init__(self, backend: Backend, devices: list[int], rows: list[Row]) -> None:
        self._backend = backend
        self._devices = devices
        self._rows = rows
        self._replays = 2 if backend is Backend.CPU else 100
        self._long_replays = min(self._replays, 20)  # of work that takes many ms
        self._loaded: _native.DraftStep | _native.TargetPass | _native.WholeRound | None = None
        self._loaded_key: object = None
        self._measured: dict[Row, Measurement] = {}

    def bandwidth(self) -> float:
        self._loaded = None
        if self._backend is not Backend.CPU:
            time.sleep(2)  # straight after heavy work a card reads more slowly
        return _native.measure_bandwidth(self._group())

    def measure(self, row: Row) -> Measurement:
        unnamed = replace(row, name="")  # a projection reuses the rows that it is made from
        if unnamed not in self._measured:
            self._measured[unnamed] = self._measure(row)
        return self._measured[unnamed]

    def _measure(self, row: Row) -> Measurement:
        if loading_key(row) != self._loaded_key:
            self._loaded, self._loaded_key = None, loading_key(row)
        shape = _native.find_shape(row.model, row.drafter)
        match row.workload:
            case Workload.DRAFT | Workload.SHARDED_DRAFT:
                return self._draft_step(row, shape)
            case Workload.TARGET:
                return self._target_pass(row, shape)
            case Workload.SELECT:
                times = _native.time_select_chain(self._group(), shape, row.batch, self._replays)
                return _spread(times)
            case Workload.ACCEPT:
                times = _native.time_accept(self._group(), shape, _load_of(row), self._replays)
                return _spread(times)
            case Workload.PREFILL:
                return self._prefill(row, shape)
            case Workload.WHOLE_ROUND:
                return self._whole_round(row, shape)
            case Workload.HOST_OVERHEAD:
                return self._host_overhead(row, shape)
            case Workload.CAPTURE:
                return self._capture(row, shape)
            case Workload.LAUNCH_GUARDS:
                cost = _native.time_launch_guards(self._group(), self._replays)
                return _added_cost(cost.guarded, cost.bare)
            case Workload.REPLAY_GUARDS:
                cost = _native.time_replay_guards(self._group(), self._replays)
                return _added_cost(cost.guarded, cost.bare)
            case Workload.PYTHON_CALL:
                return self._python_call(row)
            case Workload.EXCHANGE:
                return self._exchange(row, shape)
            case Workload.PROJECTION:
                return self._projection(row)
            case _:
                times, details = MemoryRows(self._group(), self._devices[0]).measure(row)
                ms, spread = _spread(times)
                return ms, spread | details

    def _group(self, devices: list[int] | None = None) -> _native.RankGroup:
        return place(self._backend, Precision.BF16, devices=devices or self._devices[:1]).group

    def _loads_sharing_a_model(self, row: Row) -> list[_native.Load]:
        rows = [row, *(other for other in self._rows if loading_key(other) == loading_key(row))]
        neighbours = [each.neighbour for each in rows if each.group == SWEEP]
        return [_load_of(each) for each in rows + neighbours]

    def _draft_step(self, row: Row, shape: _native.ModelShape) -> Measurement:
        if not isinstance(self._loaded, _native.DraftStep):
            loads = self._loads_sharing_a_model(row)
            if row.workload is Workload.SHARDED_DRAFT:
                self._loaded = _native.DraftStep(self._group(self._devices), shape, loads, 1)
            else:
                self._loaded = _native.DraftStep(self._group(), shape, loads, row.shards)
        pace = (self._long_replays, _SWEEP_PAUSE_MS) if row.group == SWEEP else (self._replays, 0)
        ms, details = _spread(self._loaded.time(_load_of(row), *pace))
        if row.group == SWEEP:
            details["neighbour_batch"] = row.neighbour.batch
            details["neighbour_ms"] = median(self._loaded.time(_load_of(row.neighbour), *pace))
        if row.shards > 1:
            exchanges = _native.count_exchanges(shape, row.batch)
            details |= {"exchanges": exchanges.count, "bytes_to_each_peer": exchanges.bytes}
        return ms, details

    def _target_pass(self, row: Row, shape: _native.ModelShape) -> Measurement:
        if not isinstance(self._loaded, _native.TargetPass):
            loads = self._loads_sharing_a_model(row)
            self._loaded = _native.TargetPass(self._group(), shape, loads, row.tokens)
        replays = self._replays if row.batch == 1 else self._long_replays
        return _spread(self._loaded.time(_load_of(row), replays))

    def _prefill(self, row: Row, shape: _native.ModelShape) -> Measurement:
        is_long = row.batch * row.tokens > _LONG_PREFILL_TOKENS
        repeats = min(self._replays, 3) if is_long else self._long_replays
        return _spread(_native.time_prefill(self._group(), shape, row.tokens, repeats, row.batch))

    def _whole_round(self, row: Row, shape: _native.ModelShape) -> Measurement:
        if not isinstance(self._loaded, _native.WholeRound):
            loads = self._loads_sharing_a_model(row)
            self._loaded = _native.WholeRound(self._group(), shape, loads, self._long_replays)
        return _spread(self._loaded.time(_load_of(row)))

    def _host_overhead(self, row: Row, shape: _native.ModelShape) -> Measurement:
        times = _native.time_rounds(self._group(), shape, _load_of(row), self._replays)
        overheads = [host - device for host, device in zip(times.host, times.device, strict=True)]
        ms, details = _spread(overheads)
        return ms, details | {
            "mean_ms": sum(overheads) / len(overheads),
            "host_ms": median(times.host),
            "device_ms": median(times.device),
        }

    def _capture(self, row: Row, shape: _native.ModelShape) -> Measurement:
        cost = _native.measure_capture(self._group(), shape, row.context)
        return cost.priming_ms + cost.capture_ms, {
            "buckets": cost.buckets,
            "priming_ms": cost.priming_ms,
            "scratch_mib": cost.scratch_bytes / _MIB,
            "beyond_scratch_mib": cost.other_bytes / _MIB,
            "graphs_mib": cost.graph_bytes / _MIB,
            "graphs_costed_mib": cost.costed_bytes / _MIB,
        }

    def _python_call(self, row: Row) -> Measurement:
        from draftgraph._bench.python_call import time_draft_calls  # it loads PyTorch

        if self._backend is Backend.CPU:
            return _added_cost(*time_draft_calls("cpu", row.batch, self._replays))
        return _added_cost(*time_draft_calls(f"cuda:{self._devices[0]}", row.batch, 1000))

    def _exchange(self, row: Row, shape: _native.ModelShape) -> Measurement:
        alone, paired = (
            median(_native.time_all_reduce(self._group(devices), shape, row.batch, self._replays))
            for devices in (self._devices[:1], self._devices[:1] * 2)
        )
        return paired - alone, {"with_peer_ms": paired, "without_peer_ms": alone}

    def _projection(self, row: Row) -> Measurement:
        share_ms, share = self.measure(replace(row, workload=Workload.DRAFT))
        one_card_ms, _ = self.measure(replace(row, workload=Workload.EXCHANGE, shards=1))
        count = int(share["exchanges"])
        exchange_ms = max(one_card_ms, NVLINK_EXCHANGE_MS)
        return share_ms + count * exchange_ms, {
            "share_ms": share_ms,
            "exchanges": count,
            "assumed_exchange_ms": exchange_ms,
            "at_one_card_cost_ms": share_ms + count * one_card_ms,
            "assumes": "no exchange overlaps other work, and each costs the larger of its one-card "
            "cost and a published all-reduce between two H100s over NVLink",
        }
