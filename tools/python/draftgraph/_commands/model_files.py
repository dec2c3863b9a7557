"""Finds a model's files, on disk or on the Hugging Face hub."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any

from draftgraph import Error, _native

LOOKUP = "ngram"

_INDEX = "model.safetensors.index.json"
_SETTINGS_FILES = ["config.json", "generation_config.json", _INDEX]
# What a new checkpoint takes over from the one that it was made from.
_SIDE_FILES = [
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "vocab.json",
    "merges.txt",
    "LICENSE*",
]
_PICKLES = ["pytorch_model.bin", "pytorch_model.bin.index.json"]


def _find_folder(name: str) -> Path | None:
    """A folder wins over a hub id of the same name. None means a hub id."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # Path's raises for an unknown ~user
    if name and path.is_dir():
        return path.absolute() if path == Path(LOOKUP) else path
    if name and path.exists():
        raise Error(f"{name} is a file; give the folder that holds the model's config.json")
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise Error(f"there is no folder '{name}', and it is not a hub id such as Qwen/Qwen3-4B")
    return None


@contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # the hub client also lets its HTTP library's errors through
        reason = " ".join(str(error).split())
        raise Error(
            f"there is no folder '{name}', and the hub did not give it: {reason}"
        ) from error


def find_model(name: str) -> Path:
    if folder := _find_folder(name):
        return folder
    # Imported late: it is slow to load, and most runs never need it.
    from huggingface_hub import snapshot_download

    with _asking_hub(name):
        weights = _weight_files(_fetch_settings(name))
        # The hub's client shows the progress, on stderr.
        folder = Path(snapshot_download(name, allow_patterns=["tokenizer.json", *weights]))
        if not any((folder / file).exists() for file in weights):
            _refuse_pickles(name)
        return folder


def find_pickled(name: str) -> Path:
    if folder := _find_folder(name):
        return folder
    from huggingface_hub import snapshot_download

    wanted = ["pytorch_model*", "config.json", *_SIDE_FILES]
    with _asking_hub(name):
        return Path(snapshot_download(name, allow_patterns=wanted))


def _fetch_settings(name: str) -> Path:
    """Refuses a model that cannot run before its weights are fetched."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    silent = type("Silent", (tqdm,), {"__init__": partialmethod(tqdm.__init__, disable=True)})
    folder = Path(snapshot_download(name, allow_patterns=_SETTINGS_FILES, tqdm_class=silent))
    if not (folder / "config.json").exists():
        raise Error(f"{name} has no config.json")
    _native.check_config(f"{name}/config.json", (folder / "config.json").read_bytes())
    return folder


def _refuse_pickles(name: str) -> None:
    from huggingface_hub import file_exists

    if any(file_exists(name, file) for file in _PICKLES):
        raise Error(
            f"{name} has only pickled weights, and loading those could run code. "
            f"Convert them with: draftgraph convert {shlex.quote(name)} NEW_FOLDER"
        )


@contextmanager
def outlines(names: list[str]) -> Iterator[list[Path]]:
    """find_model(), but weights that are not in the hub's cache yet are not fetched. A sparse file
    with only its header stands in for each, in a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield [_find_outline(name, Path(scratch)) for name in names]
        except Error as error:
            raise Error(str(error).replace(f"{scratch}/", ""), error.code) from error


def _find_outline(name: str, scratch: Path) -> Path:
    if folder := Path(name) if name == LOOKUP else _find_folder(name):
        return folder
    from huggingface_hub import parse_safetensors_file_metadata

    with _asking_hub(name):
        cached = _fetch_settings(name)
        outline = scratch / name
        outline.mkdir(parents=True, exist_ok=True)
        for file in cached.iterdir():
            (outline / file.name).unlink(missing_ok=True)
            (outline / file.name).symlink_to(file)
        for file_name in _weight_files(cached):
            if not (outline / file_name).exists():
                tensors = parse_safetensors_file_metadata(name, file_name).tensors
                _write_header(outline / file_name, {key: vars(t) for key, t in tensors.items()})
    return outline


def _weight_files(folder: Path) -> set[str]:
    if not (folder / _INDEX).exists():
        return {"model.safetensors"}
    return {
        Path(file).name
        for file in json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
    }


def _write_header(path: Path, tensors: dict[str, dict[str, Any]]) -> None:
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    data_bytes = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    os.truncate(path, 8 + len(header) + data_bytes)


def is_present(path: Path) -> bool:
    """A link whose file is gone must not pass for an optional file that was left out."""
    if path.is_symlink() and not path.exists():
        raise Error(
            f"{path} is missing: it links to {path.readlink()}, which is not there. "
            "Copy a hub cache's folder with cp -rL"
        )
    return path.is_file()


def side_files(folder: Path) -> list[Path]:
    return [
        file for file in folder.iterdir() if any(map(file.match, _SIDE_FILES)) and is_present(file)
    ]
