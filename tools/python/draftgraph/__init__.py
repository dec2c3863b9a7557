"""A tensor-parallel speculative-decoding drafter, captured in CUDA graphs."""

from draftgraph._native import Error

__all__ = ["Error"]
