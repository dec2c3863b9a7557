"""What SGLang is told of the algorithm. Every SGLang process imports this, so it stays light."""

from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from draftgraph_servers._versions import expect_tested


class _Algorithm(CustomSpecAlgo):
    def is_dflash_family(self) -> bool:
        """So that the target returns its taps, and the KV budget covers the drafter's."""
        return True

    def uses_block_verify(self) -> bool:
        return True

    def supports_sampling_barrier(self) -> bool:
        """So that grammars do not turn overlap scheduling off."""
        return True

    def has_draft_model(self) -> bool:
        """It has none that SGLang runs."""
        return False

    def handle_server_args(self, server_args: Any) -> None:
        expect_tested("sglang")
        from draftgraph_servers.sglang.settings import complete

        complete(server_args)


def _find_worker(server_args: Any) -> type:
    from draftgraph_servers.sglang.worker import Worker

    return Worker


def register() -> None:
    add = SpeculativeAlgorithm.register("DRAFTGRAPH", supports_overlap=True, spec_class=_Algorithm)
    add(_find_worker)
