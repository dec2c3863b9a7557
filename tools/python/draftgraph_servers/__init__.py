"""draftgraph's plug-ins for vLLM and SGLang.

A server runs its entry point in every process, whether or not draftgraph is chosen. So this package
lies beside `draftgraph`, and nothing here loads that until it is chosen.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from draftgraph_servers._versions import describe_mismatch


@contextmanager
def _registering(server: str) -> Iterator[None]:
    """A version without these hooks must still start, for those who do not want draftgraph."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        reason = describe_mismatch(server) or error
        logging.getLogger(__name__).warning("draftgraph cannot be chosen here: %s", reason)


def register_in_vllm() -> None:
    with _registering("vllm"):
        from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

        register_speculative_method("draftgraph", "draftgraph_servers.vllm.config.Config")


def register_in_sglang() -> None:
    with _registering("sglang"):
        from draftgraph_servers.sglang.algorithm import register

        register()
