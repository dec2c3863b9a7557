"""The servers' interfaces for drafters change from release to release."""

import os
from importlib import metadata

TESTED = {"vllm": "0.36.0", "sglang": "1.0.1"}
_OVERRIDE = "DRAFTGRAPH_ANY_SERVER_VERSION"


def describe_mismatch(server: str) -> str | None:
    found = metadata.version(server).partition("+")[0]  # what follows names only the build
    if found == TESTED[server]:
        return None
    return (
        f"draftgraph has been tested with {server} {TESTED[server]}, but this is {server} {found}. "
        f"Run: pip install {server}=={TESTED[server]}"
    )


def expect_tested(server: str) -> None:
    mismatch = describe_mismatch(server)
    if mismatch is not None and os.environ.get(_OVERRIDE) != "1":
        raise RuntimeError(f"{mismatch}; or set {_OVERRIDE}=1 to try this one anyway")
