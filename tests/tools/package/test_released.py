"""Programs and files of each earlier release still work."""

import json
import re

import pytest

import released_interface
from manual_support import ROOT
from package_support import exported, run

RELEASES = sorted((ROOT / "tests/data").glob("release-*"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_python_names_and_flags_are_still_there(release):
    released = set((release / "interface.txt").read_text().splitlines())
    assert released - set(released_interface.lines()) == set()


def test_c_functions_layouts_and_constants_are_unchanged(release, installed, tmp_path):
    header = re.sub(r"/\*.*?\*/", "", (release / "draftgraph.h").read_text(), flags=re.S)
    values = re.findall(r"\bDG_\w+", header)
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.S):
        if "size_t size;" not in body:  # so it cannot grow
            values.append(f"sizeof({struct})")
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body):
            values += [f"offsetof({struct}, {field})", f"sizeof((({struct}*)0)->{field})"]
    # Declaring one again fails if its type has changed.
    prototypes = re.findall(r"^(?!typedef)(\w[\w *]* (dg_\w+)\([^;]*;)", header, re.M)
    prints = "".join(f'printf("{value} %ld\\n", (long)({value}));\n' for value in values)
    (tmp_path / "layout.c").write_text(
        '#include <stdio.h>\n#include "draftgraph.h"\n'
        + "\n".join(prototype for prototype, _ in prototypes)
        + f"\nint main(void) {{\n{prints}}}\n"
    )

    def layout(folder):
        run("cc", "-I", folder, "layout.c", cwd=tmp_path)
        return run(tmp_path / "a.out").splitlines()

    assert layout(installed / "include/draftgraph") == layout(release)
    (library,) = installed.rglob("libdraftgraph.so.1")
    assert {name for _, name in prototypes} <= exported(library)


def test_a_compressed_drafter_gives_the_same_drafts_and_fields(release, cli):
    saved = json.loads((release / "generate.json").read_text())
    (now,) = cli.records("--drafter", release / "compressed", "--tp", 1, "--max-tokens", 8)
    assert {field: now[field] for field in saved} == saved


def test_a_prompt_file_is_read_whole(release, cli):
    assert len(cli.records("--prompts", release / "prompts.jsonl", "--max-tokens", 1)) == 2


def test_saved_benchmarks_open_whole(release, cli):
    saved = json.loads((release / "bench.json").read_text())
    now = json.loads(cli.run("bench", "--from", release / "bench.json", "--json").stdout)
    for before, after in zip(saved.pop("results"), now["results"], strict=True):
        assert before.items() <= after.items()
    assert saved.items() <= now.items()
