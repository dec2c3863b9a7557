"""Linear layers of low rank, and a model's compression into them."""

import torch

from draftgraph import Error, Rank, factorise
from draftgraph._low_rank import Method


class Factored(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.left = torch.nn.Parameter(left)
        self.right = torch.nn.Parameter(right)
        self.bias = bias

    @staticmethod
    def by_pytorch(dense: torch.nn.Linear, low_rank: int) -> "Factored":
        u, s, vh = torch.linalg.svd(dense.weight.detach(), full_matrices=False)
        return Factored(u[:, :low_rank] * s[:low_rank], vh[:low_rank].clone(), dense.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        linear = torch.nn.functional.linear
        return linear(linear(x, self.right), self.left, self.bias)


def dense_layers(model: torch.nn.Module, low_rank: int) -> dict[str, torch.nn.Linear]:
    """Those that factors of that rank would make smaller."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear)
        and low_rank * sum(layer.weight.shape) < layer.weight.numel()
    }


def _inputs_of(
    layers: dict[str, torch.nn.Linear], model: torch.nn.Module, ids: torch.Tensor
) -> dict[torch.nn.Module, torch.Tensor]:
    inputs: dict[torch.nn.Module, torch.Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(
            lambda of, args: inputs.update({of: args[0].flatten(0, -2)})
        )
        for layer in layers.values()
    ]
    with torch.no_grad():
        model(ids)
    for hook in hooks:
        hook.remove()
    return inputs


def _least_error(matrix: torch.Tensor, low_rank: int) -> float:
    values = torch.linalg.svdvals(matrix.double().cpu())
    return float(values[low_rank:].norm())


def compress(
    rank: Rank, model: torch.nn.Module, method: Method, low_rank: int, ids: torch.Tensor
) -> None:
    """Calibrates on the model's own activations for `ids`. Each result must be optimal."""
    layers = dense_layers(model, low_rank)
    inputs = _inputs_of(layers, model, ids) if method == "activation-svd" else {}
    for name, dense in layers.items():
        weight, samples = dense.weight.detach(), inputs.get(dense)
        # Random weights are far from low rank, so the usual limit would leave them all dense.
        factors = factorise(rank, weight, low_rank, method, max_error=1, inputs=samples)
        if factors.left is None or factors.right is None:
            continue
        left, right = (torch.from_dlpack(each).clone() for each in (factors.left, factors.right))
        exact, approximate = weight, left @ right
        if samples is not None:
            exact, approximate = exact @ samples.T, approximate @ samples.T
        error, least = float((exact - approximate).norm()), _least_error(exact, low_rank)
        if not error <= 1.01 * least:
            raise Error(
                f"the factors of {name} are off by {error:.3g}, and could be by {least:.3g}"
            )
        model.set_submodule(name, Factored(left, right, dense.bias))
