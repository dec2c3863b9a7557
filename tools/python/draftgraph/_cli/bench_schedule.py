"""draftgraph bench schedule"""

from typing import Annotated

from rich.console import Console
from rich.table import Column, Table
from typer import Option

from draftgraph import Error, _native
from draftgraph._arguments import int32
from draftgraph._cli.options import BackendOption
from draftgraph._commands.placement import Backend, Precision, place
from draftgraph._commands.prompts import parse_integers
from draftgraph._commands.request_settings import INT32_MAX

PAPERS_ACCEPTED_LENGTH = 4.73  # DSpark's, on Qwen3-4B


def schedule(
    shape: Annotated[
        str | None, Option(help="Default: qwen3-4b, and tiny-qwen3 on the CPU.")
    ] = None,
    batches: Annotated[str, Option(metavar="1,8")] = "1,4,8,16,32,64",
    context: Annotated[int, Option(min=1, max=INT32_MAX)] = 512,
    accepted_length: Annotated[
        float, Option(help="The mean that the confidences give with every draft verified.")
    ] = PAPERS_ACCEPTED_LENGTH,
    rounds: Annotated[int, Option(min=1, max=1000, help="For each batch, off and on.")] = 50,
    backend: BackendOption = Backend.AUTO,
) -> None:
    """Time the confidence scheduler on random weights, with synthetic confidences."""
    placement = place(backend, Precision.BF16)
    shape = shape or ("tiny-qwen3" if placement.group.evidence == "cpu-model" else "qwen3-4b")
    sizes = _native.find_shape(shape)
    if not sizes.drafts:
        raise Error(f"the shape {shape} has no drafter")
    loads = [
        _native.Load(int32("a batch", batch), context)
        for batch in parse_integers(batches, "--batches")
    ]
    effects = _native.measure_schedule(placement.group, sizes, loads, accepted_length, rounds)

    figures = [f"{what}\n{mode}" for mode in ("off", "on") for what in ("rows", "ms", "tokens/s")]
    table = Table(
        *(Column(name, justify="right") for name in ("batch", *figures, "gain")), box=None
    )
    for effect in effects:
        cells, rates = [], []
        for mean in (effect.off, effect.on):
            rates.append(1e3 * mean.tokens / mean.ms)
            cells += [f"{mean.rows:.0f}", f"{mean.ms:.2f}", f"{rates[-1]:,.0f}"]
        table.add_row(str(effect.batch), *cells, f"{rates[1] / rates[0] - 1:+.1%}")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        f"{shape}'s shape, {placement.describe()}. SYNTHETIC confidences, for an accepted length "
        f"of {accepted_length:g}: times are measured, and tokens are what the confidences imply.",
        soft_wrap=True,
    )
    console.print(table)
