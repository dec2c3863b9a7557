"""The folders that compress and convert write."""

import stat
from pathlib import Path

import pytest

from draftgraph import Error
from draftgraph._commands.new_folder import expect_free, new_checkpoint


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in "added_tokens.json", "chat_template.jinja", "pytorch_model.bin":
        (folder / name).write_text(name)
    return folder


def test_empty_folder_is_filled_and_not_replaced(source, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir(mode=0o700)
    monkeypatch.chdir(tmp_path / "out")
    here = Path()
    expect_free(here)
    with new_checkpoint(here, source) as staging:
        (staging / "config.json").write_text("{}")
        assert names_in(here) == [staging.name]
    assert names_in(here) == ["added_tokens.json", "chat_template.jinja", "config.json"]
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o700


def test_failed_write_leaves_an_empty_folder_empty(source, tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(KeyboardInterrupt), new_checkpoint(tmp_path / "out", source):
        raise KeyboardInterrupt
    assert names_in(tmp_path / "out") == []


@pytest.mark.parametrize("exists", [False, True])
def test_file_that_turns_up_meanwhile_is_kept(source, tmp_path, exists):
    out = tmp_path / "out"
    if exists:
        out.mkdir()
    with new_checkpoint(out, source) as staging:
        (staging / "config.json").write_text("ours")
        out.mkdir(exist_ok=True)
        (out / ".DS_Store").write_text("theirs")
    assert (out / "config.json").read_text() == "ours"
    assert (out / ".DS_Store").read_text() == "theirs"
    assert not staging.exists()


def test_clash_loses_neither_file_and_says_where_the_result_is(source, tmp_path):
    out = tmp_path / "out"

    def write_both():
        with new_checkpoint(out, source) as staging:
            (staging / "config.json").write_text("ours")
            out.mkdir()
            (out / "config.json").write_text("theirs")

    with pytest.raises(Error, match="File exists") as raised:
        write_both()
    (staging,) = tmp_path.glob(".out.*")
    assert str(staging) in str(raised.value)
    assert (staging / "config.json").read_text() == "ours"
    assert {file.name: file.read_text() for file in out.iterdir()} == {"config.json": "theirs"}


def test_unusable_folder_is_refused_before_any_work(source, tmp_path):
    expect_free(tmp_path / "new" / "deeper")
    (tmp_path / "link").symlink_to("nowhere")
    for path, cause in [
        (source, "exists already and holds added_tokens.json"),
        (source / "added_tokens.json", "exists already"),
        (source / "added_tokens.json" / "out", "added_tokens.json is not a folder"),
        (tmp_path / "link", "exists already"),
    ]:
        with pytest.raises(Error, match=cause):
            expect_free(path)
