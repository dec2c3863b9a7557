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
_AXIS_GROUPS = (
    "draft-batch",
    "verify-batch",
    "round-batch",
    "draft-context",
    "verify-context",
    "uneven",
    "large",
)
_LONGEST_PYTORCH_PROMPT = 2048  # it also tries plain products for attention, which outgrow a card

# The aims on an H100 in ms, by batch. They are the same greedy and sampled.
_DRAFT_AIMS = {1: 0.76, 8: 0.88, 16: 1.05, 32: 1.30, 64: 2.00, 128: 3.60}
_ROUND_AIMS = {8: 4.40, 16: 5.20, 32: 6.70, 64: 10.8, 128: 20.5}
_ACCEPT_AIMS = {1: 0.05, 64: 0.45}
# What `aims` asks for: one row for each of those, and the prompts.
_AIM_GROUPS = ("greedy", "accept")
_AIM_ROWS = (
    *(f"draft-b{n}" for n in (1, 8, 128)),
    *(f"draft-batch-{n}" for n in (16, 32, 64)),
    *(f"round-batch-{n}" for n in (8, 16, 32, 64)),
    "round-b128",
    "prefill",
    "prefill-32768",
    "prefill-64x512",
)

SWEEP = "sweep"  # the group of the rows that are drawn at random
SWEEP_BATCH = 256  # its largest
TOP_K, TOP_P = 20, 0.95  # of the rows that accept, as Qwen's own files ask


class Baseline(StrEnum):
    VLLM = "vllm"
    EAGER = "eager"
    GRAPH = "graph"
    COMPILE = "compile"


class Workload(Enum):
    DRAFT = auto()
    PLUGIN = auto()
    SELECT = auto()
    ACCEPT = auto()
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
    contexts: tuple[int, ...] = ()  # what the first requests hold instead
    tokens: int = 1  # that a target runs on
    shards: int = 1
    is_greedy: bool = False  # or else sampled at temperature 1
    reach_ms: float | None = None  # the aim on an H100
    reach_mib: float | None = None
    reach_floors: float | None = None  # the aim, as a multiple of its floor

    @property
    def every_context(self) -> tuple[int, ...]:
        return self.contexts + (self.context,) * (self.batch - len(self.contexts))

    @property
    def mean_context(self) -> int:
        return sum(self.every_context) // self.batch

    @property
    def neighbour(self) -> "Row":
        """The next batch of a sweep's point, with nearly the same K and V to read."""
        contexts = list(self.every_context)
        if self.batch < SWEEP_BATCH:
            contexts.append(1)
        else:
            contexts.remove(min(contexts))
        return replace(self, batch=len(contexts), contexts=tuple(contexts))

    @property
    def title(self) -> str:
        method, _, head = self.drafter.partition("-")
        sampling = "greedy" if self.is_greedy else "sampled"
        mode = f"{sampling} " if self.is_greedy or self.group == SWEEP else ""
        step = f"{method}-{self.model} draft step, batch {self.batch}"
        step += f", {head} head" if head else ""
        share = f", one rank's share of TP{self.shards}" if self.shards > 1 else ""
        tokens = f"verify of {self.tokens} tokens" if self.tokens > 1 else "one token"
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        least, most = min(self.every_context), max(self.every_context)
        uneven = f"contexts {least} to {most}, mean {self.mean_context}"
        context = uneven if least < most else f"context {most}"
        prompts = f"{self.batch} prompts of " if self.batch > 1 else ""
        return {
            Workload.DRAFT: f"{mode}{step}, {context}{share}",
            Workload.PLUGIN: f"{step}, {sampling}, inside vLLM",
            Workload.SELECT: f"dspark-{self.model} select chain, batch {self.batch}, cold L2",
            Workload.ACCEPT: f"accepting with top-k {TOP_K} and top-p {TOP_P}, batch {self.batch}",
            Workload.TARGET: f"{self.model} {tokens}{batch}, context {self.context}",
            Workload.PREFILL: f"{self.model} prefill of {prompts}{self.tokens} tokens",
            Workload.WHOLE_ROUND: f"{mode}{self.model} whole round{batch}, {context}",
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
        if self.group == SWEEP:
            return [Baseline.VLLM]
        if self.shards > 1 or self.drafter != "dspark":
            return []
        in_vllm = (Workload.DRAFT, Workload.PLUGIN, Workload.PREFILL, Workload.WHOLE_ROUND)
        in_pytorch = (
            Workload.DRAFT,
            Workload.SELECT,
            Workload.TARGET,
            Workload.PREFILL,
            Workload.WHOLE_ROUND,
        )
        vllm, *pytorch = Baseline
        is_plain = not self.contexts and not self.is_greedy
        fits = self.batch * self.tokens <= _LONGEST_PYTORCH_PROMPT
        found = pytorch if self.workload in in_pytorch and is_plain and fits else []
        return [vllm, *found] if self.workload in in_vllm else found

    def shrunk(self) -> "Row":
        """The same work at a size for the CPU model, where no aim applies."""
        return replace(
            self,
            model="tiny-llama" if self.model.startswith("llama") else "tiny-qwen3",
            context=self.context // 16,
            contexts=tuple(max(context // 16, 1) for context in self.contexts),
            tokens=self.tokens // 16 if self.workload is Workload.PREFILL else self.tokens,
            reach_ms=None,
            reach_mib=None,
            reach_floors=None,
        )


def _uneven_and_even(batch: int) -> tuple[Row, Row]:
    """Rounds of one long request among short ones, and of equal ones with the same total."""
    uneven = Row(
        f"uneven-b{batch}",
        "uneven",
        Workload.WHOLE_ROUND,
        batch=batch,
        context=256,
        contexts=(32_000,),
    )
    return uneven, replace(uneven, name=f"even-b{batch}", context=uneven.mean_context, contexts=())


def _draft(name: str, group: str, batch: int, is_greedy: bool = False) -> Row:
    workload = Workload.PLUGIN if group == "vllm" else Workload.DRAFT
    aim = _DRAFT_AIMS.get(batch)
    return Row(name, group, workload, batch=batch, is_greedy=is_greedy, reach_ms=aim)


def _round(name: str, group: str, batch: int, is_greedy: bool = False) -> Row:
    aim = _ROUND_AIMS.get(batch)
    return Row(name, group, Workload.WHOLE_ROUND, batch=batch, is_greedy=is_greedy, reach_ms=aim)


def _prefill(name: str, prompts: int, tokens: int, aim: float) -> Row:
    return Row(
        name, "large", Workload.PREFILL, batch=prompts, context=0, tokens=tokens, reach_ms=aim
    )


def all_rows(ranks: int, every_batch: bool = False) -> list[Row]:
    draft, target = Workload.DRAFT, Workload.TARGET
    batches = _EVERY_BATCH if every_batch else _BATCHES
    return [
        _draft("draft-b1", "main", 1),
        _draft("draft-b8", "main", 8),
        Row("select", "main", Workload.SELECT, reach_ms=0.11),
        Row("verify", "main", target, tokens=8, reach_ms=3.3),
        Row("llama", "main", target, model="llama-3.2-1b", reach_ms=0.97),
        Row("round", "main", Workload.HOST_OVERHEAD, reach_ms=0.01),
        Row("capture", "main", Workload.CAPTURE, reach_ms=1000, reach_mib=64),
        Row("launch-guards", "main", Workload.LAUNCH_GUARDS, reach_ms=0.001),
        Row("replay-guards", "main", Workload.REPLAY_GUARDS, reach_ms=0.001),
        *(_draft(f"draft-batch-{n}", "draft-batch", n) for n in batches),
        *(Row(f"verify-batch-{n}", "verify-batch", target, batch=n, tokens=8) for n in batches),
        *(_round(f"round-batch-{n}", "round-batch", n) for n in batches),
        *(Row(f"draft-context-{n}", "draft-context", draft, context=n) for n in _CONTEXTS),
        *(
            Row(f"verify-context-{n}", "verify-context", target, context=n, tokens=8)
            for n in _CONTEXTS
        ),
        *(row for n in (8, 32) for row in _uneven_and_even(n)),
        *(_draft(f"draft-b{n}", "large", n) for n in _LARGE_BATCHES),
        *(_round(f"round-b{n}", "large", n) for n in _LARGE_BATCHES),
        _prefill("prefill", 1, 2048, aim=28),
        _prefill("prefill-32768", 1, 32_768, aim=900),
        _prefill("prefill-64x512", 64, 512, aim=410),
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
        *(_draft(f"draft-greedy-b{n}", "greedy", n, is_greedy=True) for n in _DRAFT_AIMS),
        *(_round(f"round-greedy-b{n}", "greedy", n, is_greedy=True) for n in _ROUND_AIMS),
        *(
            Row(f"accept-b{n}", "accept", Workload.ACCEPT, batch=n, context=0, reach_ms=aim)
            for n, aim in _ACCEPT_AIMS.items()
        ),
        *(
            _draft(f"vllm-{kind}-b{n}", "vllm", n, is_greedy=kind == "greedy")
            for kind in ("greedy", "sampled")
            for n in _DRAFT_AIMS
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
    unions = {
        "all": True,
        "sweeps": group in _AXIS_GROUPS,
        "aims": group in _AIM_GROUPS or name in _AIM_ROWS,
    }
    return {name, group} | {union for union, has_it in unions.items() if has_it}


def _is_by_batch(row: Row) -> bool:
    return row.group.endswith("-batch")


def choose_rows(names: list[str], ranks: int, every_batch: bool = False) -> list[Row]:
    rows = all_rows(ranks, every_batch)
    for name in names:
        if not any(name in names_for(row.name, row.group) for row in rows):
            groups = ", ".join(dict.fromkeys(row.group for row in rows))
            listed = (f"{row.group}-N" if _is_by_batch(row) else row.name for row in rows)
            raise Error(
                f"there is no row or group '{name}'; the groups are {groups}, aims, sweep, "
                f"sweeps and all, and the rows are {', '.join(dict.fromkeys(listed))}; N is one of "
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
