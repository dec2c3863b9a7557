"""Finds a model's files, on disk or on the Hugging Face hub, and its tokenizer."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from draftgraph import Error

BUNDLED_TARGET = Path(__file__).parent / "models" / "tiny-qwen3"
BUNDLED_DRAFTER = Path(__file__).parent / "models" / "tiny-dspark"

_INDEX = "model.safetensors.index.json"
_SETTINGS_FILES = ["config.json", "generation_config.json", _INDEX]
_HUB_FILES = [*_SETTINGS_FILES, "tokenizer.json", "model*.safetensors"]


def _find_folder(name: str) -> Path | None:
    """A folder wins over a hub id of the same name. None means a hub id."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if name and path.exists():
        raise Error(f"{name} is a file; give the folder that holds the model's config.json")
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise Error(f"there is no folder '{name}', and it is not a hub id such as Qwen/Qwen3-4B")
    return None


@contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    try:
        yield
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
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))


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
    if folder := _find_folder(name):
        return folder
    from huggingface_hub import parse_safetensors_file_metadata, snapshot_download

    with _asking_hub(name):
        cached = Path(snapshot_download(name, allow_patterns=_SETTINGS_FILES))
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


def load_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / "tokenizer.json"
    if not path.exists():
        return None
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # tokenizers raises no narrower type
        raise Error(f"{path} is not a valid tokenizer, or is truncated: {error}") from error
    # Settings saved from training would silently cut or pad a prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
