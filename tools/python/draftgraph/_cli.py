"""The draftgraph command."""

import math
import os
import secrets
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from draftgraph import Error, MemorySettings, _generate, _inspect, _models, _native, _sim
from draftgraph._bench import chart, floors, report, rows, run, table
from draftgraph._doctor import run as doctor_run
from draftgraph._doctor.checks import Evidence
from draftgraph._doctor.machine import Machine
from draftgraph._placement import MAX_RANKS, Backend, Links, Placement, Precision, Transport, place
from draftgraph._printing import JsonPrinter, TextPrinter
from draftgraph._prompts import INT32_MAX, Prompt, parse_integers, read_prompts

DEFAULT_PROMPT = "def __eq__(self, other):"

app = typer.Typer(
    help="Speculative decoding in tensor-parallel CUDA graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

BackendOption = Annotated[Backend, Option(help="auto is CUDA if there is a GPU.")]


class Offload(StrEnum):
    TARGET = "target"
    LAYERS = "layers"
    DRAFTER = "drafter"
    EMBEDDINGS = "embeddings"
    KV = "kv"


OffloadOption = Annotated[
    list[Offload] | None,
    Option(
        help="Keep this on the host; repeatable. The target and the drafter are parked while idle, "
        "layers stream, and kv takes evicted prefixes."
    ),
]
KvTokensOption = Annotated[
    int, Option(min=1, max=2**30, help="Of K and V on the device, for all running requests.")
]
HostKvTokensOption = Annotated[
    int, Option(min=0, max=2**30, help="With --offload kv. 0 is as many as the device holds.")
]


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _choose_prompts(text: str | None, ids: str | None, file: Path | None) -> list[Prompt]:
    if sum(given is not None for given in (text, ids, file)) > 1:
        raise Error("give only one of --prompt, --prompt-ids and --prompts")
    if file is not None:
        return read_prompts(file)
    if ids is not None:
        return [Prompt("--prompt-ids", parse_integers(ids, "--prompt-ids"))]
    return [Prompt("--prompt", DEFAULT_PROMPT if text is None else text)]


def _parse_devices(text: str | None) -> list[int] | None:
    if text is None:
        return None
    devices = parse_integers(text, "--devices")
    if not all(0 <= device < MAX_RANKS for device in devices):
        raise Error(f"--devices takes numbers from 0 to {MAX_RANKS - 1}, not {text}")
    return devices


def _choose_drafter(name: str | None, target_is_bundled: bool) -> Path | None:
    if name is None:
        return _models.BUNDLED_DRAFTER if target_is_bundled else None
    return None if name == "none" else _models.find_model(name)


def _announce(
    target: str | None,
    drafter: str | None,
    placement: Placement,
    transport: str,
    settings: _generate.Settings,
) -> None:
    drafted = f"drafted by {drafter}" if drafter else "with no drafter"
    seed = f", seed {settings.seed}" if settings.temperature > 0 else ""
    exchanges = f"; exchanges by {transport}" if placement.group.world_size > 1 else ""
    name = target or _models.BUNDLED_TARGET.name
    _say(f"{name} {drafted}: {placement.describe()}{seed}{exchanges}")


def _summarise(
    completions: list[_generate.Completion], seconds: float, blocks: _native.BlockCounts
) -> None:
    tokens = sum(len(completion.output_ids) for completion in completions)
    rounds = [one for completion in completions for one in completion.rounds]
    cached = sum(completion.cached_tokens for completion in completions)
    if cached or blocks.evicted:
        _say(
            f"{cached} prompt tokens were cached; {blocks.evicted} KV blocks went to the host, "
            f"and {blocks.restored} came back"
        )
    _say(
        f"{tokens} tokens in {len(rounds)} rounds, "
        f"mean accepted length {_generate.mean_accepted_length(rounds):.2f}, "
        f"{tokens / seconds:.0f} tokens/s"
    )


@app.command()
def generate(
    target: Annotated[
        str | None, Option(metavar="DIR|HUB_ID", help="A Qwen3 model. Default: the bundled one.")
    ] = None,
    drafter: Annotated[
        str | None,
        Option(
            metavar="DIR|HUB_ID|none",
            help="A DSpark drafter. Default: the bundled one for the bundled target, else none.",
        ),
    ] = None,
    prompt: Annotated[str | None, Option(help="The text to continue.")] = None,
    prompt_ids: Annotated[
        str | None, Option(metavar="1,2,3", help="The tokens to continue.")
    ] = None,
    prompts: Annotated[
        Path | None,
        Option(metavar="FILE", help='JSON Lines with "text" or "prompt_ids", run as a batch.'),
    ] = None,
    tp: Annotated[int | None, Option(min=1, max=MAX_RANKS, help="Ranks to shard over.")] = None,
    devices: Annotated[
        str | None, Option(metavar="0,1", help="Each rank's device; 0,0 shares a card.")
    ] = None,
    transport: Annotated[
        Transport, Option(help="How ranks exchange data; auto pushes what is small.")
    ] = Transport.AUTO,
    deadline: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For a rank. Default: 60 on the host and 10 on the device."),
    ] = None,
    check_ranks: Annotated[
        bool, Option("--check-ranks", help="Compare all ranks' tokens after every round.")
    ] = False,
    backend: BackendOption = Backend.AUTO,
    dtype: Annotated[
        Precision, Option(help="auto is bf16 on a GPU and fp32 on the CPU; fp32 is CPU only.")
    ] = Precision.AUTO,
    max_tokens: Annotated[
        int | None,
        Option(
            min=1, max=INT32_MAX, help=f"Default: {_generate.DEFAULT_MAX_TOKENS}, or what fits."
        ),
    ] = None,
    temperature: Annotated[float, Option(help="0 is greedy.")] = 0.0,
    top_k: Annotated[int, Option(min=0, max=INT32_MAX, help="0 is off.")] = 0,
    top_p: Annotated[float, Option(help="1 is off.")] = 1.0,
    seed: Annotated[int | None, Option(help="Default: a random one, which is shown.")] = None,
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="Go on past end-of-text.")] = False,
    offload: OffloadOption = None,
    unified_memory: Annotated[
        bool | None,
        Option(
            "--unified-memory/--discrete-memory",
            help="Whether the GPU shares the host's memory. Default: ask it.",
        ),
    ] = None,
    kv_tokens: KvTokensOption = _generate.DEFAULT_KV_TOKENS,
    host_kv_tokens: HostKvTokensOption = 0,
    prefix_reuse: Annotated[
        bool, Option(help="Start a prompt from the K and V that earlier ones have left of it.")
    ] = True,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line a prompt.")] = False,
) -> None:
    """Generate text, with the bundled pair of tiny models unless others are given.

    Under torchrun or mpirun each process is one rank, and rank 0 prints.
    """
    inputs = _choose_prompts(prompt, prompt_ids, prompts)
    links = Links(transport, deadline, join_launcher=True)
    cpu_ranks = 2 if target is None else 1
    placement = place(backend, dtype, tp, _parse_devices(devices), cpu_ranks, links)
    target_folder = _models.BUNDLED_TARGET if target is None else _models.find_model(target)
    drafter_folder = _choose_drafter(drafter, target is None)
    target_model = _native.open_checkpoint(target_folder)
    draft_model = _native.open_checkpoint(drafter_folder) if drafter_folder else None
    tokenizer = _models.load_tokenizer(target_folder)

    random_seed = placement.group.first_ranks_value("to pick a seed", str(secrets.randbits(32)))
    chosen_seed = int(random_seed) if seed is None else seed
    settings = _generate.Settings(max_tokens, temperature, top_k, top_p, chosen_seed, ignore_eos)
    spec = _native.Engine.describe(target_model)
    requests = _generate.make_requests(inputs, tokenizer, spec, settings)
    engine = _generate.EngineSettings(
        placement.dtype,
        min(len(requests), _generate.MAX_BATCH),
        max(request.positions for request in requests),
        kv_tokens,
        host_kv_tokens,
        MemorySettings([each.value for each in offload or []], unified_memory=unified_memory),
        prefix_reuse,
        check_ranks,
    ).start(placement.group, target_model, draft_model)
    if placement.first_rank > 0:
        for _ in _generate.run(engine, inputs, requests):
            pass
        return

    drafter_name = (drafter or drafter_folder.name) if drafter_folder else None
    _announce(target, drafter_name, placement, engine.transport, settings)
    for line in engine.offload_log if offload else []:
        _say(line)
    printer = (
        JsonPrinter(tokenizer, placement.group.evidence)
        if as_json
        else TextPrinter(tokenizer, with_headings=len(inputs) > 1)
    )
    finished = []
    began = time.perf_counter()
    for completion in _generate.run(engine, inputs, requests):
        printer.show(completion)
        if completion.finished:
            finished.append(completion)
    _summarise(finished, time.perf_counter() - began, engine.kv_blocks())


@app.command()
def inspect(
    model: Annotated[str, Argument(metavar="DIR|HUB_ID", help="A target or a drafter.")],
    drafter: Annotated[
        str | None, Option(metavar="DIR|HUB_ID", help="Plan the target together with this.")
    ] = None,
    tp: Annotated[int, Option(min=1, max=MAX_RANKS, help="Ranks to shard over.")] = 1,
    dtype: Annotated[Precision, Option(help="auto is bf16.")] = Precision.AUTO,
    max_batch: Annotated[int, Option(min=1, max=_generate.MAX_BATCH, help="Requests at once.")] = 8,
    max_context: Annotated[int, Option(min=2, max=2**24, help="Tokens of one request.")] = 4096,
    kv_tokens: KvTokensOption = _generate.DEFAULT_KV_TOKENS,
    host_kv_tokens: HostKvTokensOption = 0,
    offload: OffloadOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with sizes in bytes.")] = False,
) -> None:
    """Show a checkpoint, how it shards, and the memory that it would take. It needs no GPU, and fetches no weights."""  # noqa: E501
    precision = _native.DType["bf16" if dtype is Precision.AUTO else dtype.value]
    memory = MemorySettings([each.value for each in offload or []])
    names = [model] if drafter in (None, "none") else [model, str(drafter)]
    with _models.outlines(names) as folders:
        first, *others = folders
        models = [_inspect.describe(*each, tp) for each in zip(names, folders, strict=True)]
        context = min(max_context, models[0].sizes["max_positions"])
        settings = _generate.EngineSettings(
            precision, max_batch, context, kv_tokens, host_kv_tokens, memory
        )
        if models[0].role == "drafter" and not others:
            plans = _inspect.plan_drafter(first, settings, tp)
        else:
            plans = _inspect.plan_engine(first, others[0] if others else None, settings, tp)
    if as_json:
        print(_inspect.to_json(models, plans), flush=True)
    else:
        _inspect.print_text(models, plans, settings)


@app.command(context_settings={"allow_interspersed_args": False})
def sim(
    command: Annotated[
        list[str], Argument(metavar="PROGRAM", help="With its arguments, after --.")
    ],
    devices: Annotated[int, Option(min=1, max=_sim.MAX_DEVICES, help="Virtual GPUs.")] = 2,
    seed: Annotated[int, Option(help="Picks the interleaving.")] = 0,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write findings here, as JSON Lines.")
    ] = None,
    dot: Annotated[
        Path | None, Option(metavar="DIR", help="Write each graph here, for Graphviz.")
    ] = None,
    integrated: Annotated[
        bool, Option("--integrated", help="The GPUs share the host's memory.")
    ] = False,
    patience: Annotated[
        float, Option(metavar="SECONDS", help="How long without progress is a deadlock.")
    ] = 2,
    fail: Annotated[
        list[str] | None,
        Option(metavar="CALL[:N]", help="Fail the Nth call of this name, or of 'any'."),
    ] = None,
    stall: Annotated[
        list[str] | None,
        Option(metavar="DEVICE[:N]", help="The device stops after N launches, copies and fills."),
    ] = None,
    kill: Annotated[
        list[str] | None, Option(metavar="DEVICE[:N]", help="The device dies, likewise.")
    ] = None,
) -> None:
    """Run a CUDA program on virtual GPUs, and report its capture, lifetime and ordering faults.

    Build it with nvcc -cudart shared. Copies, memsets, host functions and NCCL collectives really run. Kernel bodies do not run, unless the program registers a CPU twin.
    """  # noqa: E501
    if not 0.001 <= patience <= 86_400:
        raise Error(f"--patience takes 0.001 to 86400 seconds, not {patience}")
    settings = _sim.Settings(
        devices,
        seed % 2**64,
        integrated,
        round(patience * 1000),
        [_sim.parse_failure(text) for text in fail or []],
        [_sim.parse_trouble("--stall", text, devices) for text in stall or []],
        [_sim.parse_trouble("--kill", text, devices) for text in kill or []],
    )
    raise typer.Exit(_sim.run(command, settings, report, dot))


@app.command()
def bench(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[ROW|GROUP]...",
            help="Rows, or the groups main (the default), draft-batch, verify-batch, round-batch, "
            "draft-context, verify-context, large, sweeps (those six), tp, python, memory and "
            "all.",
        ),
    ] = None,
    every_batch: Annotated[
        bool, Option("--every-batch", help="Give the batch groups a row for each of 1 to 64.")
    ] = False,
    baselines: Annotated[
        str | None,
        Option(
            metavar="eager,graph,compile|none",
            help="PyTorch's. Default: all three for main, graph for sweeps, and eager on the CPU.",
        ),
    ] = None,
    tp: Annotated[
        int | None, Option(min=1, max=MAX_RANKS, help="Time the draft step over this many ranks.")
    ] = None,
    devices: Annotated[
        str | None, Option(metavar="0,1", help="Each rank's device; 0,0 shares a card.")
    ] = None,
    backend: BackendOption = Backend.AUTO,
    tflops: Annotated[
        float, Option(help="The card's bf16 peak, for floors. The default is an H100's.")
    ] = floors.H100_TFLOPS,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    chart_file: Annotated[
        Path | None, Option("--chart", metavar="FILE.svg", help="Also draw the results.")
    ] = None,
    saved: Annotated[
        Path | None,
        Option("--from", metavar="FILE.json", help="Show saved results, and measure nothing."),
    ] = None,
) -> None:
    """Time parts of a round on random weights, beside their floors and PyTorch."""
    if chart_file is not None:
        chart.check_drawable(chart_file)
    if not 0 < tflops < math.inf:
        raise Error(f"--tflops takes a positive number, not {tflops}")
    if saved is None:
        asked = None if baselines is None else rows.parse_baselines(baselines)
        placement = place(backend, Precision.BF16, tp, _parse_devices(devices))
        chosen = rows.choose_rows(names or [], len(placement.devices), every_batch)
        results = run.Run(placement, chosen, asked, tflops, _say).measure()
    elif every_batch or baselines or tp or devices or tflops != floors.H100_TFLOPS:
        raise Error("--from measures nothing, so it goes only with names, --json and --chart")
    else:
        results = report.read_report(saved)
        if names:
            results.keep_only(names)
    if as_json:
        print(results.to_json(), flush=True)
    else:
        table.print_report(results)
    if chart_file is not None:
        chart.draw(results, chart_file)
    raise typer.Exit(1 if results.failed else 0)


@app.command()
def doctor(
    require: Annotated[
        list[Evidence] | None,
        Option(help="Fail, rather than skip, if the machine lacks the hardware for this label."),
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE.xml", help="Also write the results as JUnit XML.")
    ] = None,
) -> None:
    """Show this machine's devices, versions and transport, and run the checks that it allows."""
    raise typer.Exit(0 if doctor_run.run(Machine.find(), require or [], junit) else 1)


def _exit_with(error: object) -> NoReturn:
    _say(f"error: {error}")
    sys.exit(1)


def main() -> None:
    if sys.stdout is None:
        _exit_with("standard output is closed")
    # A model may write any character, whatever the terminal can show.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="draftgraph")
    except Error as error:
        _exit_with(error)
    except OSError as error:
        # Output that could not be written would be tried again at exit, with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _exit_with(error)
