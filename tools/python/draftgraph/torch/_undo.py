"""Takes back what a run wrote to memory that it did not make."""

from collections.abc import Collection

import torch

from draftgraph import Error
from draftgraph.torch._watch import Op, Outside, Watcher, allocation_of

_MOST_SAVED_BYTES = 2**30


class Writes(Watcher):
    """Which allocations a run writes."""

    def __init__(self) -> None:
        self.allocations: set[int] = set()

    def before(self, op: Op, outside: Outside) -> None:
        self.allocations |= {allocation_of(each) for each in op.written() if each in outside}


class Undo(Watcher):
    """`advice` says what to do when there is too much to save."""

    def __init__(self, device: torch.device, advice: str) -> None:
        self._advice = advice
        self._default_generator = (
            torch.default_generator
            if device.type == "cpu"
            else torch.cuda.default_generators[device.index]
        )
        self._random_states: list[tuple[torch.Generator, torch.Tensor]] = []
        self._saved: dict[object, tuple[torch.Tensor, torch.Tensor, str]] = {}
        self._bytes = 0

    def before(self, op: Op, outside: Outside) -> None:
        if torch.Tag.nondeterministic_seeded in op.function.tags:
            generator = op.kwargs.get("generator") or self._default_generator
            self._random_states.append((generator, generator.get_state()))
        for tensor in op.written():
            if tensor in outside:
                self.save(tensor, op.name)

    def save(self, tensor: torch.Tensor, writer: str) -> None:
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if place in self._saved:
            return
        self._bytes += tensor.nbytes
        if self._bytes > _MOST_SAVED_BYTES:
            raise Error(f"with {writer}, the function writes to over 1 GiB; {self._advice}")
        self._saved[place] = tensor.detach(), tensor.clone(), writer

    def written(self) -> list[tuple[torch.Tensor, str]]:
        return [(tensor, writer) for tensor, _, writer in self._saved.values()]

    def restore(self, allocations: Collection[int] | None = None) -> None:
        with torch.inference_mode():  # in which any tensor can be written
            for tensor, before, _ in reversed(self._saved.values()):
                if allocations is None or allocation_of(tensor) in allocations:
                    tensor.copy_(before)
        for generator, state in reversed(self._random_states):
            generator.set_state(state)
