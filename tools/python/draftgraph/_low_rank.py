"""Replaces a matrix W, of m x n, with a product of m x r and r x n."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from draftgraph import _native
from draftgraph._arguments import int32, of_kind, one_of, real
from draftgraph._rank import Rank
from draftgraph._refusals import not_captured
from draftgraph._tensors import Array, Tensor

Method: TypeAlias = Literal["direct-svd", "svd-linear", "activation-svd"]
COMPRESSORS = {
    "direct-svd": _native.Compressor.DIRECT_SVD,
    "svd-linear": _native.Compressor.SVD_LINEAR,
    "activation-svd": _native.Compressor.ACTIVATION_SVD,
}
DEFAULT_MAX_ERROR = 0.5


@dataclass(frozen=True)
class Factors:
    left: Array | None  # these two are in W's type, or None if svd-linear leaves W dense
    right: Array | None
    error: float  # relative: of W itself, or for activation-svd of the layer's outputs


@not_captured
def factorise(
    rank: Rank,
    weight: Tensor,
    r: int,
    method: Method = "direct-svd",
    *,
    max_error: float = DEFAULT_MAX_ERROR,
    inputs: Tensor | None = None,
    covariance: Tensor | None = None,
) -> Factors:
    """Works in fp64 on the rank's device, and waits for it. It is not collective.

    max_error: past which svd-linear leaves W dense.
    inputs, covariance: activation-svd needs one. They are samples of the layer's input, [..., n],
        or the sum of their outer products, [n, n].
    """
    *factors, error = _native.factorise(
        of_kind("rank", rank, Rank)._native,
        weight,
        one_of("method", method, COMPRESSORS),
        int32("r", r),
        real("max_error", max_error),
        inputs,
        covariance,
    )
    left, right = (
        Array(rank, one, one.rows, one.columns) if isinstance(one, _native.Matrix) else None
        for one in factors
    )
    return Factors(left, right, error)
