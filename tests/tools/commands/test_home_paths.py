"""A ~ that the shell did not expand means the home folder, in every path."""

import json
from pathlib import Path
from typing import get_args

import pytest

from draftgraph import TINY_TARGET, Drafter, Engine, Error, RankGroup
from draftgraph._cli import app
from draftgraph._cli.options import expand_home


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_what_one_command_writes_there_the_next_reads(cli, home):
    (home / "prompts.jsonl").write_text(json.dumps({"prompt_ids": [1, 2]}))
    flags = ["--method", "direct-svd", "--backend", "cpu", "--prompts=~/prompts.jsonl"]
    result = cli.run("compress", "~/small", *flags)
    assert result.returncode == 0, result.stderr
    assert (home / "small" / "config.json").exists()
    assert cli.records("--drafter=~/small", "--prompts=~/prompts.jsonl", "--max-tokens", 2)


def test_no_path_of_any_command_is_left_out():
    hints = [
        hint for each in app.registered_commands for hint in each.callback.__annotations__.values()
    ]
    paths = [get_args(hint) for hint in hints if get_args(hint)[:1] in [(Path,), (Path | None,)]]
    assert {option.callback for _, option in paths} == {expand_home}


@pytest.mark.parametrize("flag", ["--target", "--drafter", "--prompts"])
def test_a_missing_slash_is_named(cli, flag):
    assert "~models/tiny" in cli.error(flag, "~models/tiny")


@pytest.mark.parametrize(
    ("folder", "reason"), [("~models/tiny", "~models/tiny"), (3, "must be a folder's path")]
)
def test_the_library_names_what_is_no_folder(folder, reason):
    group = RankGroup([0], virtual=True)
    with pytest.raises(Error, match=reason):
        Engine(group, folder)
    with pytest.raises(Error, match=reason):
        Engine(group, TINY_TARGET, folder)
    with pytest.raises(Error, match=reason):
        Drafter.describe("ngram", target=folder)
