"""Speculative decoding hides its own failures, since the text stays right. This tells of them."""

from collections import Counter
from collections.abc import Sequence
from logging import Logger

import numpy as np

from draftgraph import Drafter, DraftFault

_WINDOW_ROUNDS = 128
_USELESS_LENGTH = 1.1


class Monitor:
    """It reads only host memory, so it never waits for the device."""

    def __init__(self, drafter: Drafter, log: Logger) -> None:
        self._rank = drafter.rank
        self._log = log
        self._status = np.from_dlpack(drafter.outputs.status)
        self._counts = np.from_dlpack(drafter.outputs.fault_counts).view(np.uint32)
        self.reset()

    def reset(self) -> None:
        """Forgets what has happened so far, such as a warm-up on made-up requests."""
        self._earlier = self._counts.copy()
        self._seen = self._counts.tobytes()
        self._verdict_faults: Counter[str] = Counter()
        self._logged: set[str] = set()
        self._rounds = self._tokens = 0

    def faults(self) -> dict[str, int]:
        return self._drafter_faults() | self._verdict_faults

    def _drafter_faults(self) -> dict[str, int]:
        counts = self._counts - self._earlier
        return {fault.name: int(counts[fault]) for fault in DraftFault if counts[fault]}

    def check(self) -> None:
        """Raises after a stall: the ranks' drafts may differ then, and so the server must stop."""
        if self._status[0]:
            self._rank.check_status()
        if (counts := self._counts.tobytes()) == self._seen:
            return
        self._seen = counts
        for name in self._drafter_faults():
            self._warn_once(
                name,
                f"a request had the fault {name}, and went without drafts for that round. Its "
                "output is not affected. Further such faults are counted, and not logged.",
            )

    def count_verdicts(self, faults: Sequence[int]) -> None:
        """A Verifier's faults. They come from the target or the request, and not the drafter."""
        for fault in filter(None, faults):
            name = f"VERIFY_{DraftFault(fault).name}"
            self._verdict_faults[name] += 1
            self._warn_once(
                name,
                f"a request had the fault {name}: the target's logits or the request's settings "
                "were not valid. Further such faults are counted, and not logged.",
            )

    def observe(self, accepted_lengths: Sequence[int]) -> None:
        """Each is the tokens that a request got from a round."""
        self._rounds += len(accepted_lengths)
        self._tokens += sum(accepted_lengths)
        if self._rounds < _WINDOW_ROUNDS:
            return
        mean = self._tokens / self._rounds
        self._rounds = self._tokens = 0
        if mean < _USELESS_LENGTH:
            self._warn_once(
                "acceptance",
                f"the accepted length is {mean:.2f}, so drafting only slows this server down. "
                "Check that the drafter was made for this target: draftgraph inspect --try",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._logged and self._rank.index == 0:
            self._log.warning("draftgraph: %s", message)
        self._logged.add(topic)
