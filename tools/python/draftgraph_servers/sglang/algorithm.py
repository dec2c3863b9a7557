"""What SGLang is told of the algorithm. Every SGLang process imports this, so it stays light."""

from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups.model_override_base import resolving_view
from sglang.srt.arg_groups.overrides import record_foreign_defaults
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from draftgraph_servers._versions import expect_tested

_NAME = "DRAFTGRAPH"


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
        from draftgraph_servers.sglang.settings import complete

        complete(server_args)


def _resolve_paths(server_args: Any, previous: Callable[[Any], None]) -> None:
    """SGLang reads the drafter's config before it asks the algorithm anything."""
    previous(server_args)
    if (resolving_view(server_args).speculative_algorithm or "").upper() == _NAME:
        expect_tested("sglang")
        from draftgraph_servers.sglang.settings import choose

        record_foreign_defaults(server_args, __name__, choose)


def _find_worker(server_args: Any) -> type:
    from draftgraph_servers.sglang.worker import Worker

    return Worker


def register() -> None:
    add = SpeculativeAlgorithm.register(_NAME, supports_overlap=True, spec_class=_Algorithm)
    add(_find_worker)
    register_resolution_hook("handle_model_source_paths")(_resolve_paths)
