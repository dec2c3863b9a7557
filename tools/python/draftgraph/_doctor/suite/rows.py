"""Each row returns what it saw, or raises."""

import gc
from collections.abc import Callable
from contextlib import nullcontext

import torch

from draftgraph import Error, Rank, RankGroup
from draftgraph._doctor.suite import attention, factored, models
from draftgraph._low_rank import Method
from draftgraph.torch import capture
from draftgraph.torch._ranks import device_of

LOW_RANK = 8
NEW_BATCHES = 3
PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# As a part of the largest value. transformers may pick other kernels under capture.
TOLERANCES = {"fp32": 1e-4, "fp16": 4e-3, "bf16": 3e-2}
Step = Callable[[torch.Tensor], dict[str, torch.Tensor]]


def _expect_on(device: torch.device, tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.device != device:
            raise Error(f"{name} is on {tensor.device}, and the rank on {device}")


def _replay_against_eager(
    rank: Rank, step: Step, new_ids: Callable[[], torch.Tensor], precision: str
) -> str:
    batches = [new_ids() for _ in range(NEW_BATCHES)]
    with torch.no_grad():  # first, since a capture ties autograd's nodes to its own stream
        expected = [step(ids) for ids in batches]
    graphed = capture(rank, step, (new_ids(),))
    worst = 0.0
    for ids, eager in zip(batches, expected, strict=True):
        replayed = graphed(ids)
        _expect_on(device_of(rank), replayed)
        for name in eager:
            if not (replayed[name].isfinite().all() and eager[name].isfinite().all()):
                raise Error(f"{name} is not finite")
        largest = {name: float(value.abs().max()) for name, value in eager.items()}
        if max(largest.values()) == 0:
            raise Error("every result is zero")
        for name, value in eager.items():
            # Some gradients are zero but for rounding, and have no scale of their own.
            scale = max(largest[name], max(largest.values()) / 100)
            difference = float((replayed[name].float() - value.float()).abs().max()) / scale
            if difference > TOLERANCES[precision]:
                raise Error(
                    f"{name} differs between replay and eager by {difference:.1e} of its size"
                )
            worst = max(worst, difference)
    return f"replay equals eager on {NEW_BATCHES} new batches" + (
        f", within {worst:.0e}" if worst else ", in every bit"
    )


def _inference(rank: Rank, model: torch.nn.Module, precision: str) -> str:
    device, dtype = device_of(rank), PRECISIONS[precision]
    _expect_on(device, dict(model.named_parameters()) | dict(model.named_buffers()))

    def step(ids: torch.Tensor) -> dict[str, torch.Tensor]:
        with torch.autocast(device.type, dtype) if precision != "fp32" else nullcontext():
            logits = model(ids).logits
        if logits.dtype != dtype:
            raise Error(f"the output is {logits.dtype}, not {dtype}")
        return {"the output": logits}

    return _replay_against_eager(rank, step, lambda: models.random_ids(device), precision)


def family(rank: Rank, name: str) -> str:
    return _inference(rank, models.build(name, device_of(rank)), "fp32")


def attention_variant(rank: Rank, variant: str, precision: str) -> str:
    model = models.build("bert", device_of(rank))
    attention.install(model, variant, LOW_RANK)
    return _inference(rank, model, precision)


def compression(rank: Rank, method: Method) -> str:
    model = models.build("bert", device_of(rank))
    count = len(factored.dense_layers(model, LOW_RANK))
    factored.compress(rank, model, method, LOW_RANK, models.random_ids(device_of(rank), batch=32))
    if left_dense := factored.dense_layers(model, LOW_RANK):
        raise Error(
            f"{len(left_dense)} of {count} layers were not replaced: {', '.join(left_dense)}"
        )
    return f"{count} layers replaced; {_inference(rank, model, 'fp16')}"


def _training(rank: Rank) -> tuple[torch.nn.Module, Step, Callable[[], torch.Tensor]]:
    model = models.build("bert", device_of(rank), hidden=128, layers=2)
    names, weights = zip(*model.named_parameters(), strict=True)

    def step(ids: torch.Tensor) -> dict[str, torch.Tensor]:
        with torch.enable_grad():
            gradients = torch.autograd.grad(model(ids, labels=ids % 2).loss, weights)
        return {f"the gradient of {n}": each for n, each in zip(names, gradients, strict=True)}

    return model, step, lambda: models.random_ids(device_of(rank), batch=8, tokens=64)


def training_step(rank: Rank) -> str:
    model, step, new_ids = _training(rank)
    count = len(list(model.parameters()))
    return f"{count} gradients; {_replay_against_eager(rank, step, new_ids, 'fp32')}"


def peak_memory(rank: Rank) -> str:
    device = device_of(rank)
    gc.collect()  # earlier rows' tensors must not leave in the middle
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    model, step, new_ids = _training(rank)
    gradients = capture(rank, step, (new_ids(),))(new_ids())
    live = sum(tensor.nbytes for tensor in (*model.parameters(), *gradients.values()))
    rise = torch.cuda.max_memory_allocated(device) - before
    seen = f"the peak rose by {rise:,} bytes, for {live:,} of live weights and gradients"
    if rise < live:
        raise Error(seen)
    return seen


def carry_out(row: Callable[[Rank], str], virtual: bool) -> str:
    try:
        if not virtual and not torch.cuda.is_available():
            raise Error(f"PyTorch {torch.__version__} sees no GPU; install a build for this CUDA")
        torch.manual_seed(0)
        return row(RankGroup([0], virtual=virtual).ranks[0])
    except Error:
        raise
    except Exception as error:  # whatever other people's code raises, the other rows still run
        first_line = str(error).strip().partition("\n")[0]
        raise Error(f"{type(error).__name__}: {first_line}") from error
