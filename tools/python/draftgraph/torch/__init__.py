"""Ranks from torch.distributed, and capture of PyTorch code under a rank's rules."""

from draftgraph.torch._graphed import Graphed, capture
from draftgraph.torch._ranks import join

__all__ = ["Graphed", "capture", "join"]
