"""A run's results, and their JSON."""

import json
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from draftgraph import Error
from draftgraph._bench.rows import Baseline, names_for

# Far above any time, size or rate, and small enough for a chart's arithmetic.
_LARGEST_NUMBER = 1e18


@dataclass
class Result:
    name: str
    group: str
    title: str
    evidence: str
    batch: int
    context: int
    projected: bool = False
    ms: float | None = None
    floor_ms: float | None = None
    reach_ms: float | None = None
    vllm_ms: float | None = None
    neighbour_batch: int | None = None  # only in a sweep
    neighbour_ms: float | None = None
    pytorch_ms: dict[str, float] = field(default_factory=dict)  # by baseline
    details: dict[str, float | str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # by "draftgraph", "floor" or baseline

    def ms_of(self, baseline: Baseline) -> float | None:
        return self.vllm_ms if baseline is Baseline.VLLM else self.pytorch_ms.get(baseline)

    @property
    def slower_than_graph(self) -> bool:
        graph = self.pytorch_ms.get(Baseline.GRAPH)
        return self.ms is not None and graph is not None and self.ms > graph


@dataclass
class Report:
    device: str
    tflops: float
    bytes_per_second: float | None = None
    pytorch: str = "not asked for"  # its version, or why it did not run
    vllm: str = "not asked for"  # likewise
    seed: int | None = None  # only of a sweep
    results: list[Result] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(result.errors for result in self.results)

    def keep_only(self, names: list[str]) -> None:
        known = [names_for(result.name, result.group) for result in self.results]
        if missing := set(names).difference(*known):
            raise Error(f"the results have no row or group '{min(missing)}'")
        self.results = [
            result
            for result, its_names in zip(self.results, known, strict=True)
            if its_names.intersection(names)
        ]

    def to_json(self) -> str:
        results = [
            asdict(result) | {"slower_than_graph": result.slower_than_graph}
            for result in self.results
        ]
        return json.dumps(asdict(self) | {"results": results}, indent=2)


def _has_type(value: object, hint: Any) -> bool:
    arguments = get_args(hint)
    if isinstance(hint, UnionType):
        return any(_has_type(value, choice) for choice in arguments)
    if get_origin(hint) is dict:
        return isinstance(value, dict) and all(_has_type(v, arguments[1]) for v in value.values())
    if isinstance(value, bool):  # which Python counts as a number
        return hint is bool
    if isinstance(value, int | float):
        return hint in (float, type(value)) and abs(value) <= _LARGEST_NUMBER  # so not NaN
    return isinstance(value, get_origin(hint) or hint)


def _fields_of(kind: type, record: Any) -> dict[str, Any]:
    """Other keys are ignored, so that results may be annotated or come from a later version."""
    hints = get_type_hints(kind)
    values = {key: record[key] for key in hints if key in record}
    for known in fields(kind):
        if known.name not in values and known.default is known.default_factory is MISSING:
            raise KeyError(known.name)
    for key, value in values.items():
        if not _has_type(value, hints[key]):
            raise TypeError(f"'{key}' cannot be {json.dumps(value)}")
    return values


def read_report(path: Path) -> Report:
    try:
        record = _fields_of(Report, json.loads(path.read_bytes()))
        record["results"] = [Result(**_fields_of(Result, result)) for result in record["results"]]
        return Report(**record)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Error(f"{path} is not the output of `bench --json`: {cause}") from error
