"""A tensor-parallel speculative-decoding drafter, captured in CUDA graphs."""

from draftgraph._arena import PinnedArena
from draftgraph._batch import PADDING_SLOT, Batch, DraftFault, Proposal, TargetStep
from draftgraph._blocks import Block, BlockCounts, BlockList, BlockManager, TierCounts
from draftgraph._bundled import TINY_DRAFTER, TINY_TARGET
from draftgraph._capture import CaptureContext, Graph
from draftgraph._drafter import Drafter, DrafterSpec, DraftOutputs, PageLayer
from draftgraph._engine import Engine, Finish, Progress
from draftgraph._engine_stats import EngineStats
from draftgraph._error import Error, ErrorCode
from draftgraph._group import Deadlines, RankGroup, join
from draftgraph._layers import LayerOffload
from draftgraph._low_rank import Factors, factorise
from draftgraph._memory_use import MemoryBytes, MemoryUse
from draftgraph._native import version as __version__
from draftgraph._plan import MemoryPlan, plan_memory
from draftgraph._policy import MemorySettings, OffloadPolicy
from draftgraph._rank import Rank
from draftgraph._streams import Stream
from draftgraph._swap import SwapSpace
from draftgraph._tensors import Array, Tensor
from draftgraph._verifier import Verifier, VerifierOutputs

__all__ = [
    "PADDING_SLOT",
    "TINY_DRAFTER",
    "TINY_TARGET",
    "Array",
    "Batch",
    "Block",
    "BlockCounts",
    "BlockList",
    "BlockManager",
    "CaptureContext",
    "Deadlines",
    "DraftFault",
    "DraftOutputs",
    "Drafter",
    "DrafterSpec",
    "Engine",
    "EngineStats",
    "Error",
    "ErrorCode",
    "Factors",
    "Finish",
    "Graph",
    "LayerOffload",
    "MemoryBytes",
    "MemoryPlan",
    "MemorySettings",
    "MemoryUse",
    "OffloadPolicy",
    "PageLayer",
    "PinnedArena",
    "Progress",
    "Proposal",
    "Rank",
    "RankGroup",
    "Stream",
    "SwapSpace",
    "TargetStep",
    "Tensor",
    "TierCounts",
    "Verifier",
    "VerifierOutputs",
    "__version__",
    "factorise",
    "join",
    "plan_memory",
]
