"""A server returns each tap once and in the order of the layers. A drafter may want another."""

from collections.abc import Sequence

import torch


class Taps:
    def __init__(self, wanted: Sequence[int]) -> None:
        self.layers = sorted(set(wanted))
        self._places = [self.layers.index(layer) for layer in wanted]
        self._is_in_order = self.layers == list(wanted)

    def from_list(self, taps: Sequence[torch.Tensor] | None) -> list[torch.Tensor] | None:
        return [taps[place] for place in self._places] if taps else None

    def from_columns(self, taps: torch.Tensor) -> list[torch.Tensor] | None:
        """Side by side and in order, they need no copy."""
        if self._is_in_order:
            return [taps] if self.layers else None
        return self.from_list(taps.chunk(len(self.layers), dim=1))
