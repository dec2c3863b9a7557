"""A model on the Hugging Face hub. Its client is imported late, since most runs never need it."""

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any

from draftgraph._error import Error

SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"
_SETTINGS_FILES = ["config.json", "generation_config.json", "tokenizer.json", INDEX]
_PICKLES = ["pytorch_model.bin", "pytorch_model.bin.index.json"]


class HubModel:
    """OWNER/NAME, or OWNER/NAME@REVISION with a branch, a tag or a commit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._repo, marked, revision = name.partition("@")
        self._revision = revision or None
        is_id = self._repo.count("/") == 1 and not name.startswith((".", "/", "~"))
        if not is_id or ".." in name or (marked and not revision):
            raise Error(
                f"there is no folder '{name}', and it is not a hub id such as Qwen/Qwen3-4B or "
                "Qwen/Qwen3-4B@main"
            )

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client also lets its HTTP library's errors through
            reason = " ".join(str(error).split())
            raise Error(
                f"there is no folder '{self.name}', and the hub did not give it: {reason}"
            ) from error

    def fetch(self, patterns: Iterable[str], *, show_progress: bool = False) -> Path:
        """Returns its folder in the hub's cache."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        silent = type("Silent", (tqdm,), {"__init__": partialmethod(tqdm.__init__, disable=True)})
        with self._asking():
            folder = snapshot_download(
                self._repo,
                revision=self._revision,
                allow_patterns=list(patterns),
                tqdm_class=None if show_progress else silent,
            )
        return Path(folder)

    def fetch_settings(self) -> Path:
        folder = self.fetch(_SETTINGS_FILES)
        if not (folder / "config.json").exists():
            raise Error(f"{self.name} has no config.json")
        return folder

    def fetch_weights(self, *, show_progress: bool) -> Path:
        """After fetch_settings(). As in a folder, a single file wins over an index."""
        folder = self.fetch([*_SETTINGS_FILES, SINGLE_FILE], show_progress=show_progress)
        if (folder / SINGLE_FILE).exists():
            return folder
        if (folder / INDEX).exists():
            wanted = [*_SETTINGS_FILES, *self._shards(folder)]
            return self.fetch(wanted, show_progress=show_progress)
        if any(map(self._has, _PICKLES)):
            raise Error(
                f"{self.name} has only pickled weights, and loading those could run code. "
                f"Convert them with: draftgraph convert {shlex.quote(self.name)} NEW_FOLDER"
            )
        return folder

    def missing_headers(self, folder: Path) -> dict[str, dict[str, dict[str, Any]]]:
        """Of each weights file that fetch_weights() would add to `folder`, by its name."""
        from huggingface_hub import parse_safetensors_file_metadata

        if (folder / SINGLE_FILE).exists():
            return {}
        files = [SINGLE_FILE]
        if (folder / INDEX).exists():
            files = [file for file in self._shards(folder) if not (folder / file).exists()]
            if files and self._has(SINGLE_FILE):
                files = [SINGLE_FILE]
        with self._asking():
            parsed = {
                file: parse_safetensors_file_metadata(self._repo, file, revision=self._revision)
                for file in files
            }
        return {
            file: {name: vars(tensor) for name, tensor in header.tensors.items()}
            for file, header in parsed.items()
        }

    def _has(self, file: str) -> bool:
        from huggingface_hub import file_exists

        with self._asking():
            return file_exists(self._repo, file, revision=self._revision)

    def _shards(self, folder: Path) -> list[str]:
        try:
            places = json.loads((folder / INDEX).read_bytes())["weight_map"]
            return sorted({Path(file).name for file in places.values()})
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise Error(f"{self.name}/{INDEX} is not an index of weights: {error}") from error
