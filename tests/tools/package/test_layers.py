"""Within a layer, a folder includes only those that docs/architecture.md lists before it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def listed_folders(layer):
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition(f"| in `{layer}/` |")[2].partition("\n\n")[0]
    return [ROOT / layer / name for name in re.findall(r"^\| `(\S+)/` \|", table, re.MULTILINE)]


@pytest.mark.parametrize("layer", ["kernels", "runtime"])
def test_nothing_includes_upward(layer):
    folders = listed_folders(layer)
    sources = [
        path
        for path in (ROOT / layer).rglob("*")
        if path.suffix in (".cpp", ".hpp", ".cu", ".cuh")
        and not path.is_relative_to(ROOT / layer / "include")
    ]
    assert {path.parent for path in sources} == set(folders)
    for path in sources:
        for name in re.findall(r'#include "(.+)"', path.read_text()):
            included = ROOT / layer / name
            if included.exists():
                assert folders.index(included.parent) <= folders.index(path.parent), (path, name)
