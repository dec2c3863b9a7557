"""Describes checkpoints, their shards and the memory that they would take."""

import json
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from draftgraph import Drafter, Error, MemoryBytes, MemoryPlan, OffloadPolicy, _native, _plan
from draftgraph._commands.generate import EngineSettings

_SHARDED = ("heads", "kv_heads", "mlp", "vocabulary")


@dataclass(frozen=True)
class Model:
    name: str
    role: str  # "target" or "drafter"
    architecture: str
    tensors: int
    parameters: int
    stored_bytes: int
    stored_types: list[str]
    sizes: dict[str, int]
    shards: list[dict[str, list[int]]]  # by rank: the first and the last of each kind that it has
    method: str | None = None  # these three are a drafter's
    taps: list[int] | None = None
    drafts: int | None = None


def describe(
    name: str, folder: Path, world_size: int, target: Path | None = None, draft_tokens: int = 0
) -> Model:
    checkpoint = _native.open_checkpoint(folder)
    its_target = _native.open_checkpoint(target) if target else None
    sizes = _native.sizes_of(checkpoint, its_target)
    is_drafter = target or _native.is_drafter_only(checkpoint)
    spec = _native.outline_drafter(checkpoint, its_target, draft_tokens) if is_drafter else None
    tensors = _native.stored_tensors(folder)
    shards = (
        _native.shard_of(checkpoint, its_target, rank, world_size) for rank in range(world_size)
    )
    return Model(
        name,
        "drafter" if spec else "target",
        _native.architecture_of(checkpoint),
        len(tensors),
        sum(parameters for _, parameters, _ in tensors),
        sum(stored for _, _, stored in tensors),
        sorted({dtype for dtype, _, _ in tensors}),
        sizes,
        [{kind: [s[kind][0], sum(s[kind]) - 1] for kind in _SHARDED} for s in shards],
        spec.method if spec else None,
        list(spec.taps) if spec else None,
        spec.drafts if spec else None,
    )


@dataclass(frozen=True)
class Plan:
    ranks: list[MemoryPlan]
    notes: list[str]  # on offload that has no effect


def plan_engine(
    target: Path, drafter: Path | None, settings: EngineSettings, world_size: int
) -> Plan:
    models = _native.open_checkpoint(target), _native.open_drafter(drafter) if drafter else None
    notes: list[str] = []

    def load(group: _native.RankGroup) -> _native.Engine:
        engine = settings.start(group, *models)
        notes.extend(engine.offload_log[world_size:])
        return engine

    return Plan(_plan.plan_group(load, world_size), notes)


def plan_drafter(folder: Path, settings: EngineSettings, world_size: int) -> Plan:
    """As a server would embed it."""
    if others := sorted(set(settings.memory.offload) - {"embeddings"}):
        raise Error(f"--offload {others[0]} is the engine's; inspect the target, with --drafter")
    if _native.needs_target(_native.open_checkpoint(folder)):
        return Plan([], ["Its memory depends on its target, so inspect that, with --drafter."])
    ranks = _plan.plan_memory(
        lambda rank: Drafter(
            rank,
            folder,
            dtype=settings.dtype.name,
            slots=settings.max_batch,
            max_context=settings.max_context,
            kv_tokens=settings.kv_tokens,
            draft_tokens=settings.draft_tokens,
            embedding_offload=bool(settings.memory.offload),
        ),
        world_size,
    )
    return Plan(ranks, [])


def to_json(models: list[Model], planned: Plan) -> str:
    ranks = [
        {
            "current": asdict(plan.device.current),
            "peak": asdict(plan.device.peak),
            "pinned_host_bytes": plan.pinned_host_bytes,
        }
        for plan in planned.ranks
    ]
    return json.dumps(
        {"models": [asdict(model) for model in models], "plan": ranks, "notes": planned.notes},
        indent=2,
    )


def _mib(count: int) -> str:
    return f"{count / 2**20:,.1f}"


def _table(*headings: str) -> Table:
    columns = (Column(name.replace("_", " "), justify="right", no_wrap=True) for name in headings)
    return Table(*columns, box=None, pad_edge=False)


def _print_model(console: Console, model: Model) -> None:
    sizes = model.sizes
    lines = [
        f"{model.name}: a {model.role}, {model.architecture}",
        f"{model.parameters:,} parameters in {model.tensors} tensors, "
        f"{_mib(model.stored_bytes)} MiB as {' and '.join(model.stored_types)}",
        f"{sizes['layers']} layers, hidden size {sizes['hidden_size']}, MLP {sizes['mlp_size']}, "
        f"{sizes['heads']} heads and {sizes['kv_heads']} KV heads of {sizes['head_size']}, "
        f"vocabulary {sizes['vocabulary']}, context {sizes['max_positions']}",
    ]
    if model.drafts:
        source = f", from the target's layers {model.taps}" if model.taps else ""
        lines.append(f"{model.drafts} drafts a round{source}")
    console.print("\n".join(lines), soft_wrap=True)
    table = _table("rank", *_SHARDED)
    for rank, shard in enumerate(model.shards):
        table.add_row(str(rank), *(f"{first}-{last}" for first, last in shard.values()))
    console.print(table, "")


def print_text(models: list[Model], planned: Plan, settings: EngineSettings) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=120)
    for model in models:
        _print_model(console, model)
    if not planned.ranks:
        console.print(*planned.notes)
        return
    settled = OffloadPolicy(settings.memory, offline=True).settings
    offload = "; ".join([", ".join(sorted(settled.offload)) or "nothing", *planned.notes])
    console.print(
        f"Planned MiB, in {settings.dtype.name}, for {settings.max_batch} requests of up to "
        f"{settings.max_context} tokens, offloading {offload}. CUDA's own context comes on top.",
        soft_wrap=True,
    )
    table = _table(
        "rank", "when", *(field.name for field in fields(MemoryBytes)), "pinned on the host"
    )
    for rank, plan in enumerate(planned.ranks):
        table.add_row(
            str(rank), "idle", *map(_mib, (*astuple(plan.device.current), plan.pinned_host_bytes))
        )
        table.add_row("", "peak", *map(_mib, astuple(plan.device.peak)))
    console.print(table)
