"""A tensor-parallel speculative-decoding drafter, captured in CUDA graphs."""

from draftgraph._batch import PADDING_SLOT, Batch, DraftFault, Proposal
from draftgraph._capture import CaptureContext, Graph
from draftgraph._drafter import Drafter, DrafterSpec, DraftOutputs
from draftgraph._error import Error, ErrorCode
from draftgraph._group import Deadlines, RankGroup, join
from draftgraph._rank import Rank
from draftgraph._streams import Stream
from draftgraph._tensors import Array, Tensor
from draftgraph._verifier import Verifier, VerifierOutputs

__all__ = [
    "PADDING_SLOT",
    "Array",
    "Batch",
    "CaptureContext",
    "Deadlines",
    "DraftFault",
    "DraftOutputs",
    "Drafter",
    "DrafterSpec",
    "Error",
    "ErrorCode",
    "Graph",
    "Proposal",
    "Rank",
    "RankGroup",
    "Stream",
    "Tensor",
    "Verifier",
    "VerifierOutputs",
    "join",
]
