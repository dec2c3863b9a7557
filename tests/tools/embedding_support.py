"""Drives the tiny drafter as a server would, on random taps."""

import torch

from draftgraph import TINY_DRAFTER, Batch, Drafter, DraftFault

DRAFTS = 7
VOCABULARY = 2048


class Server:
    def __init__(self, rank, **options):
        self.device = "cpu" if rank.is_virtual else "cuda"
        self.drafter = Drafter(rank, TINY_DRAFTER, **{"slots": 3, "max_context": 128} | options)
        values = torch.randn(128, 576, generator=torch.Generator().manual_seed(0))
        self.taps = values.to(self.device, options.get("dtype", torch.bfloat16))

    def ints(self, *values):
        return torch.tensor(values, device=self.device)

    def insert(self, slot, start, end):
        """Each position has the same taps in every slot."""
        self.drafter.insert(self.taps[start:end], self.ints(slot), self.ints(start))

    def start(self, slot, length):
        self.drafter.add(slot)
        self.insert(slot, 0, length)

    def batch(self, slot, position):
        return Batch(self.ints(slot), self.ints(position), self.ints(42))

    def output(self, name):
        return torch.from_dlpack(getattr(self.drafter.outputs, name))

    def fault(self, slot, position):
        self.drafter.draft(self.batch(slot, position))
        return DraftFault(int(self.output("faults")[0]))

    def draft(self, slot, position):
        """The confidences, which move with every bit of the context, and the tokens."""
        assert self.fault(slot, position) is DraftFault.NONE
        return self.results()

    def results(self):
        return self.output("confidences")[0].tolist(), self.output("tokens")[0].tolist()
