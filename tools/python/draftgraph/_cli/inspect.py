"""draftgraph inspect"""

from typing import Annotated

from typer import Argument, Option

from draftgraph import Error, MemorySettings, _native
from draftgraph._cli.options import (
    DraftTokensOption,
    HostKvTokensOption,
    KvTokensOption,
    OffloadOption,
)
from draftgraph._commands import generate
from draftgraph._commands import inspect as _inspect
from draftgraph._commands.model_files import LOOKUP, outlines
from draftgraph._commands.placement import MAX_RANKS, Precision


def inspect(
    model: Annotated[str, Argument(metavar="DIR|HUB_ID", help="A target or a drafter.")],
    drafter: Annotated[
        str | None, Option(metavar="DIR|HUB_ID|ngram", help="Plan the target together with this.")
    ] = None,
    draft_tokens: DraftTokensOption = None,
    tp: Annotated[int, Option(min=1, max=MAX_RANKS, help="Ranks to shard over.")] = 1,
    dtype: Annotated[Precision, Option(help="auto is bf16.")] = Precision.AUTO,
    max_batch: Annotated[int, Option(min=1, max=generate.MAX_BATCH, help="Requests at once.")] = 8,
    max_context: Annotated[int, Option(min=2, max=2**24, help="Tokens of one request.")] = 4096,
    kv_tokens: KvTokensOption = generate.DEFAULT_KV_TOKENS,
    host_kv_tokens: HostKvTokensOption = 0,
    offload: OffloadOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with sizes in bytes.")] = False,
) -> None:
    """Show a checkpoint, how it shards, and the memory that it would take. It needs no GPU, and fetches no weights."""  # noqa: E501
    precision = _native.DType["bf16" if dtype is Precision.AUTO else dtype.value]
    memory = MemorySettings([each.value for each in offload or []])
    names = [model] if drafter in (None, "none") else [model, str(drafter)]
    if model == LOOKUP:
        raise Error("prompt lookup has no files; inspect a target, with --drafter ngram")
    with outlines(names) as folders:
        first, *others = folders
        depth = draft_tokens or 0
        models = [_inspect.describe(model, first, tp, draft_tokens=depth)]
        if others and models[0].role == "target" and drafter != LOOKUP:
            models.append(_inspect.describe(str(drafter), others[0], tp, first, depth))
        context = min(max_context, models[0].sizes["max_positions"])
        settings = generate.EngineSettings(
            precision, max_batch, context, kv_tokens, host_kv_tokens, memory, draft_tokens=depth
        )
        if models[0].role == "drafter" and not others:
            plans = _inspect.plan_drafter(first, settings, tp)
        else:
            plans = _inspect.plan_engine(first, others[0] if others else None, settings, tp)
    if as_json:
        print(_inspect.to_json(models, plans), flush=True)
    else:
        _inspect.print_text(models, plans, settings)
