"""Prints the packages from pyproject.toml that this interpreter lacks. Arguments name extras."""

import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path


def release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def is_installed(requirement: str) -> bool:
    """Reads NAME>=LEAST[,<LIMIT] by hand, since it runs before anything is installed."""
    name, _, bounds = requirement.partition(">=")
    least, _, limit = bounds.partition(",<")
    try:
        found = release(metadata.version(name))
    except metadata.PackageNotFoundError:
        return False
    return found >= release(least) and (not limit or found < release(limit))


def main(extras: list[str]) -> None:
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    wanted = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    for extra in extras:
        wanted += settings["project"]["optional-dependencies"][extra]
    if is_installed("torch>=2.11"):  # which has DLPack's header too
        wanted = [one for one in wanted if not one.startswith("apache-tvm-ffi")]
    print(" ".join(requirement for requirement in wanted if not is_installed(requirement)))


if __name__ == "__main__":
    main(sys.argv[1:])
