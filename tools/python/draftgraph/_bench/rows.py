"""What can be measured, and the names by which the command line asks for it."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from draftgraph import Error

_EVERY_BATCH = range(1, 65)
_LARGE_BATCHES = (128, 256)
# Powers of two, and the batches at which a kernel or the engine's bucket changes most.
_BATCHES = (1, 2, 4, 8, 9, 16, 17, 19, 25, 32, 33, 49, 64)
_CONTEXTS = (128, 512, 2048, 8192, 32768)
_SHORTLISTED = ("dspark-shortlist", "dflash-shortlist", "eagle3-shortlist")


class Baseline(StrEnum):
    VLLM = "vllm"
    EAGER = "eager"
    GRAPH = "graph"
    COMPILE = "compile"


class Workload(Enum):
    DRAFT = auto()
    PLUGIN = auto()
    SELECT = auto()
    TARGET = auto()
    PREFILL = auto()
    WHOLE_ROUND = auto()
    HOST_OVERHEAD = auto()
    CAPTURE = auto()
    LAUNCH_GUARDS = auto()
    REPLAY_GUARDS = auto()
    PYTHON_CALL = auto()
    EXCHANGE = auto()
    PROJECTION = auto()
    SHARDED_DRAFT = auto()
    SCATTER_IN = auto()
    SCATTER_OUT = auto()
    LAYERWISE = auto()
    WAKE = auto()
    LOAD = auto()
    PLAN = auto()


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    workload: Workload
    model: str = "qwen3-4b"
    drafter: str = "dspark"
    batch: int = 1
    context: int = 512
    longest: int = 0  # if set, the first request's context
    tokens: int = 1  # that a target runs on
    shards: int = 1
    is_greedy: bool = False  # only the plug-in's rows have a choice
    reach_ms: float | None = None  # the aim on an H100
    reach_mib: float | None = None
    reach_floors: float | None = None  # the aim, as a multiple of its floor

    @property
    def mean_context(self) -> int:
        return (self.context * (self.batch - 1) + (self.longest or self.context)) // self.batch

    @property
    def title(self) -> str:
        method, _, head = self.drafter.partition("-")
        step = f"{method}-{self.model} draft step, batch {self.batch}"
        step += f", {head} head" if head else ""
        share = f", one rank's share of TP{self.shards}" if self.shards > 1 else ""
        tokens = f"verify of {self.tokens} tokens" if self.tokens > 1 else "one token"
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        longest = f", but {self.longest} in one request" if self.longest else ""
        return {
            Workload.DRAFT: f"{step}, context {self.context}{share}",
            Workload.PLUGIN: f"{step}, {'greedy' if self.is_greedy else 'sampled'}, inside vLLM",
            Workload.SELECT: f"dspark-{self.model} select chain, batch {self.batch}, cold L2",
            Workload.TARGET: f"{self.model} {tokens}{batch}, context {self.context}",
            Workload.PREFILL: f"{self.model} prefill of {self.tokens} tokens",
            Workload.WHOLE_ROUND: f"{self.model} whole round{batch}, context {self.context}"
            + longest,
            Workload.HOST_OVERHEAD: f"{self.model} round on the host, minus its device time",
            Workload.CAPTURE: f"{self.model} round, priming and capture of all buckets",
            Workload.LAUNCH_GUARDS: "what the rules add to one captured launch, on the host",
            Workload.REPLAY_GUARDS: "what the rules add to one replay, on the host",
            Workload.PYTHON_CALL: "what Python adds to one draft call, on the host",
            Workload.EXCHANGE: "one exchange between two ranks on one card",
            Workload.PROJECTION: f"PROJECTION, not measured: {step} on {self.shards} cards",
            Workload.SHARDED_DRAFT: f"{step}, context {self.context}, over {self.shards} ranks",
            Workload.SCATTER_IN: "scattered 32 KiB blocks, host to device",
            Workload.SCATTER_OUT: "scattered 32 KiB blocks, device to host",
            Workload.LAYERWISE: f"{self.model} whole round, with its layers streamed from the host",
            Workload.WAKE: f"waking dspark-{self.model}",
            Workload.LOAD: f"loading and priming dspark-{self.model}, from the page cache",
            Workload.PLAN: f"planning the memory of {self.model} and its drafter",
        }[self.workload]

    @property
    def baselines(self) -> list[Baseline]:
        """Those that can do its work."""
        if self.shards > 1 or self.drafter != "dspark":
            return []
        in_vllm = (Workload.DRAFT, Workload.PLUGIN, Workload.WHOLE_ROUND)
        in_pytorch = (
            Workload.DRAFT,
            Workload.SELECT,
            Workload.TARGET,
            Workload.PREFILL,
            Workload.WHOLE_ROUND,
        )
        vllm, *pytorch = Baseline
        found = pytorch if self.workload in in_pytorch and not self.longest else []
        return [vllm, *found] if self.workload in in_vllm else found

    def shrunk(self) -> "Row":
        """The same work at a size for the CPU model, where no aim applies."""
        return replace(
            self,
            model="tiny-llama" if self.model.startswith("llama") else "tiny-qwen3",
            context=self.context // 16,
            longest=self.longest // 16,
            tokens=self.tokens // 16 if self.workload is Workload.PREFILL else self.tokens,
            reach_ms=None,
            reach_mib=None,
            reach_floors=None,
        )


def _uneven_and_even(batch: int) -> tuple[Row, Row]:
    """Rounds of one long request among short ones, and of equal ones with the same total."""
    uneven = Row(
        f"uneven-b{batch}", "uneven", Workload.WHOLE_ROUND, batch=batch, context=256, longest=32_000
    )
    return uneven, replace(uneven, name=f"even-b{batch}", context=uneven.mean_context, longest=0)


def all_rows(ranks: int, every_batch: bool = False) -> list[Row]:
    draft, target, whole_round = Workload.DRAFT, Workload.TARGET, Workload.WHOLE_ROUND
    batches = _EVERY_BATCH if every_batch else _BATCHES
    return [
        Row("draft-b1", "main", draft, reach_ms=0.85),
        Row("draft-b8", "main", draft, batch=8, reach_ms=1.05),
        Row("select", "main", Workload.SELECT, reach_ms=0.11),
        Row("verify", "main", target, tokens=8, reach_ms=3.3),
        Row("llama", "main", target, model="llama-3.2-1b", reach_ms=0.97),
        Row("round", "main", Workload.HOST_OVERHEAD, reach_ms=0.01),
        Row("capture", "main", Workload.CAPTURE, reach_ms=1000, reach_mib=64),
        Row("launch-guards", "main", Workload.LAUNCH_GUARDS, reach_ms=0.001),
        Row("replay-guards", "main", Workload.REPLAY_GUARDS, reach_ms=0.001),
        *(Row(f"draft-batch-{n}", "draft-batch", draft, batch=n) for n in batches),
        *(Row(f"verify-batch-{n}", "verify-batch", target, batch=n, tokens=8) for n in batches),
        *(Row(f"round-batch-{n}", "round-batch", whole_round, batch=n) for n in batches),
        *(Row(f"draft-context-{n}", "draft-context", draft, context=n) for n in _CONTEXTS),
        *(
            Row(f"verify-context-{n}", "verify-context", target, context=n, tokens=8)
            for n in _CONTEXTS
        ),
        *(row for n in (8, 32) for row in _uneven_and_even(n)),
        *(Row(f"draft-b{n}", "large", draft, batch=n) for n in _LARGE_BATCHES),
        *(Row(f"round-b{n}", "large", whole_round, batch=n) for n in _LARGE_BATCHES),
        Row("prefill", "large", Workload.PREFILL, context=0, tokens=2048),
        *(Row(f"draft-8b-b{n}", "large", draft, model="qwen3-8b", batch=n) for n in (1, 8)),
        *(
            Row(f"{name}-b{n}", "drafters", draft, drafter=name, batch=n, reach_floors=aim)
            for name in ("dflash", "eagle3")
            for n, aim in ((1, 1.5), (8, None))
        ),
        *(
            Row(f"{name}-b{n}", "drafters", draft, drafter=name, batch=n)
            for name in _SHORTLISTED
            for n in (1, 8)
        ),
        *(
            Row(f"vllm-{kind}-b{n}", "vllm", Workload.PLUGIN, batch=n, is_greedy=kind == "greedy")
            for kind in ("greedy", "sampled")
            for n in (1, 8, 32, 128)
        ),
        *(Row(f"tp{n}-share", "tp", draft, shards=n) for n in (2, 4)),
        Row("exchange", "tp", Workload.EXCHANGE),
        *(Row(f"tp{n}-projection", "tp", Workload.PROJECTION, shards=n) for n in (2, 4)),
        Row("tp-step", "tp", Workload.SHARDED_DRAFT, shards=ranks),
        Row("python-draft", "python", Workload.PYTHON_CALL, batch=8, context=0, reach_ms=0.015),
        Row("scatter-in", "memory", Workload.SCATTER_IN, context=0),
        Row("scatter-out", "memory", Workload.SCATTER_OUT, context=0),
        Row("layerwise", "memory", Workload.LAYERWISE),
        Row("wake", "memory", Workload.WAKE, context=0, reach_ms=150),
        Row("load", "memory", Workload.LOAD, context=0, reach_ms=1000, reach_mib=512),
        Row("plan", "memory", Workload.PLAN, batch=8, context=4096),
    ]


def names_for(name: str, group: str) -> set[str]:
    """All that ask for the row with this name and group."""
    is_sweep = group not in ("main", "drafters", "vllm", "tp", "python", "memory")
    return {name, group, "all"} | ({"sweeps"} if is_sweep else set())


def _is_by_batch(row: Row) -> bool:
    return row.group.endswith("-batch")


def choose_rows(names: list[str], ranks: int, every_batch: bool = False) -> list[Row]:
    rows = all_rows(ranks, every_batch)
    for name in names:
        if not any(name in names_for(row.name, row.group) for row in rows):
            groups = ", ".join(dict.fromkeys(row.group for row in rows))
            listed = (f"{row.group}-N" if _is_by_batch(row) else row.name for row in rows)
            raise Error(
                f"there is no row or group '{name}'; the groups are {groups}, sweeps and all, "
                f"and the rows are {', '.join(dict.fromkeys(listed))}; N is one of "
                f"{', '.join(map(str, _BATCHES))}, or with --every-batch any up to "
                f"{_EVERY_BATCH[-1]}"
            )
    if ranks == 1:
        if "tp-step" in names:
            raise Error("tp-step needs several ranks: give --tp 2, or --devices 0,0 on one card")
        rows = [row for row in rows if row.workload is not Workload.SHARDED_DRAFT]
    wanted = set(names or ["main" if ranks == 1 else "tp-step"])
    chosen = [row for row in rows if wanted & names_for(row.name, row.group)]
    if ranks > 1 and all(row.workload is not Workload.SHARDED_DRAFT for row in chosen):
        raise Error("only tp-step runs on several ranks; name it too, or drop --tp and --devices")
    if every_batch and not any(map(_is_by_batch, chosen)):
        raise Error("--every-batch needs draft-batch, verify-batch or round-batch; name one too")
    return chosen


def parse_baselines(text: str) -> list[Baseline]:
    names = [] if text == "none" else text.split(",")
    if not set(names) <= set(Baseline):
        raise Error(f"--baselines takes none, or some of {','.join(Baseline)}, not '{text}'")
    return [baseline for baseline in Baseline if baseline in names]
