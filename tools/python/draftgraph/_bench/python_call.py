"""Times a draft call from Python, on PyTorch's tensors, beside the same call from C++."""

from time import perf_counter

import torch

import draftgraph.torch
from draftgraph import TINY_DRAFTER, Batch, Drafter

_WARM_UPS = 3


def time_draft_calls(device: str, requests: int, repeats: int) -> tuple[list[float], list[float]]:
    """The host's milliseconds for each, in pairs. The model's size does not change the gap."""
    rank = draftgraph.torch.join(device)
    drafter = Drafter(rank, TINY_DRAFTER, slots=requests, max_context=64)
    for slot in range(requests):
        drafter.add(slot)
    slots = torch.arange(requests, device=device)
    temperatures = torch.ones(requests, device=device)
    batch = Batch(slots, slots * 0, slots + 1, temperatures, seeds=slots + 2)
    from_python, from_cpp = [], []
    for _ in range(_WARM_UPS + repeats):
        start = perf_counter()
        drafter.draft(batch)
        from_python.append(1000 * (perf_counter() - start))
        rank.synchronize()
        from_cpp.append(drafter._native.time_bare_draft(rank._resolve(None), batch))
        rank.synchronize()
    return from_python[_WARM_UPS:], from_cpp[_WARM_UPS:]
