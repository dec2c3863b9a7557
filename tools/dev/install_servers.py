"""Installs each tested server from PyPI into an environment of its own, under the given folder."""

import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from draftgraph_servers._versions import TESTED

# What SGLang needs only on a GPU. Some of these cannot be installed without one.
_GPU_ONLY = re.compile(
    r"cuda-|flashinfer|humming|modelscope|nvidia-(cutlass|mathdx)|nvshmem|py-spy|quack|sgl-"
    r"|sglang-kernel|tilelang|tml-|torch_memory_saver"
)
_NEEDED_BY_THOSE = ["dill"]


def uv(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def install(server: str, version: str, folder: Path) -> None:
    uv("venv", "--clear", "--python", sys.executable, folder)
    add = ("pip", "install", "--python", folder / "bin" / "python")
    if server != "sglang":
        return uv(*add, f"{server}=={version}")
    uv(*add, "--no-deps", f"{server}=={version}")
    (site,) = folder.glob("lib/*/site-packages")
    (sglang,) = distributions(name=server, path=[str(site)])
    needs = [one for one in sglang.requires or [] if "extra ==" not in one]
    return uv(*add, *(one for one in needs if not _GPU_ONLY.match(one)), *_NEEDED_BY_THOSE)


def main(root: Path) -> None:
    for server, version in TESTED.items():
        finished = root / server / f"installed-{version}"
        if not finished.exists():
            install(server, version, root / server)
            finished.touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
