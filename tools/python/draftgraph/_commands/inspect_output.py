"""What `inspect` found, as text or as JSON."""

import json
from dataclasses import asdict, astuple, fields

from rich.console import Console
from rich.table import Column, Table

from draftgraph import MemoryBytes, OffloadPolicy
from draftgraph._commands.inspect import SHARDED, Model, Report
from draftgraph._commands.models import describe_taps
from draftgraph._commands.readings import Comparison, Reading
from draftgraph._terminal import printable


def to_json(report: Report, comparison: Comparison | None) -> str:
    ranks = [
        {
            "current": asdict(plan.device.current),
            "peak": asdict(plan.device.peak),
            "pinned_host_bytes": plan.pinned_host_bytes,
        }
        for plan in report.ranks
    ]
    found = {
        "models": [asdict(model) for model in report.models],
        "plan": ranks,
        "notes": report.notes,
        "warnings": report.warnings,
        "tried": asdict(comparison) if comparison else None,
    }
    return json.dumps(found, indent=2)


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
        f"vocabulary {sizes['vocabulary']}, context {sizes['max_positions']}"
        + (f", sliding window {sizes['window']}" if sizes["window"] else ""),
    ]
    if model.drafts:
        source = ""
        if model.taps:
            source = f", from {describe_taps(model.taps, str(model.taps_source))}"
        elif model.taps_source:
            source = ", from default layers, which --target would show"
        lines.append(f"{model.drafts} drafts a round{source}")
    console.print("\n".join(map(printable, lines)), soft_wrap=True)
    table = _table("rank", *SHARDED)
    for rank, shard in enumerate(model.shards):
        table.add_row(str(rank), *(f"{first}-{last}" for first, last in shard.values()))
    console.print(table, "")


def print_text(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=120)
    for model in report.models:
        _print_model(console, model)
    settings = report.settings
    settled = OffloadPolicy(settings.memory, offline=True).settings
    offload = "; ".join([", ".join(sorted(settled.offload)) or "nothing", *report.notes])
    console.print(
        f"Planned MiB, in {settings.dtype.name}, for {settings.max_batch} requests of up to "
        f"{settings.max_context} tokens, offloading {offload}. CUDA's own context comes on top.",
        soft_wrap=True,
    )
    table = _table(
        "rank", "when", *(field.name for field in fields(MemoryBytes)), "pinned on the host"
    )
    for rank, plan in enumerate(report.ranks):
        table.add_row(
            str(rank), "idle", *map(_mib, (*astuple(plan.device.current), plan.pinned_host_bytes))
        )
        table.add_row("", "peak", *map(_mib, astuple(plan.device.peak)))
    console.print(table)


def print_reading(reading: Reading) -> None:
    selected = printable(reading.options) or "as its files say"
    print(f"accepted length {reading.accepted_length:.2f}: {selected}", flush=True)


def print_verdict(comparison: Comparison) -> None:
    best, sample = comparison.best, f"On {comparison.prompts} prompts [{comparison.evidence}]"
    if not best.works:
        print(f"{sample}, no reading makes it work. It may be damaged, or for another target.")
    elif best is comparison.readings[0]:
        print(f"{sample}, no other reading is clearly better than the first.")
    else:
        options = printable(best.options)
        print(f"{sample}, the best reading has {best.accepted_length:.2f}. Use: {options}")
