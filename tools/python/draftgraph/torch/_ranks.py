"""Between PyTorch's devices and process groups, and ranks."""

from typing import Any

import torch
import torch.distributed as dist

import draftgraph
from draftgraph import Deadlines, Error, Rank
from draftgraph._group import Transport


def device_of(rank: Rank) -> torch.device:
    return torch.device("cpu") if rank.is_virtual else torch.device("cuda", rank.device)


def join(
    device: torch.device | str | int,
    group: dist.ProcessGroup | None = None,
    *,
    deadlines: Deadlines | None = None,
    transport: Transport = "auto",
    spare_sms: int | None = None,
) -> Rank:
    """Collective over `group`, which is used only here. This process's rank, on a GPU, or on a
    virtual device for "cpu". Without a group it takes the default one, or else runs alone."""
    device = torch.device(device)
    if device.type not in ("cpu", "cuda"):
        raise Error(f"device must be a CUDA device or the CPU, not {device}")
    virtual = device.type == "cpu"
    if not virtual and not torch.cuda.is_available():
        raise Error(f"device is {device}, but PyTorch sees no GPU")
    if virtual or device.index is not None:
        ordinal = 0 if virtual else device.index
    else:
        ordinal = torch.cuda.current_device()
    links: dict[str, Any] = {
        "virtual": virtual,
        "deadlines": deadlines,
        "transport": transport,
        "spare_sms": spare_sms,
    }
    if group is None and not dist.is_initialized():
        return draftgraph.RankGroup([ordinal], **links).ranks[0]
    index, world_size = dist.get_rank(group), dist.get_world_size(group)
    if index < 0:
        raise Error(f"process {dist.get_rank()} is not in that group; only its members join")

    def all_gather(mine: bytes) -> list[bytes]:
        everyone = [b""] * world_size
        with torch.cuda.device(-1 if virtual else ordinal):  # where NCCL's groups put the bytes
            dist.all_gather_object(everyone, mine, group)
        return everyone

    return draftgraph.join(index, world_size, index if virtual else ordinal, all_gather, **links)
