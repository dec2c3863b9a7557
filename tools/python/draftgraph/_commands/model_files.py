"""The files of a model besides its config and its safetensors."""

from pathlib import Path

from draftgraph import Error
from draftgraph._models import locate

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


def find_pickled(name: str) -> Path:
    place = locate(name)
    if isinstance(place, Path):
        return place
    return place.fetch(["pytorch_model*", "config.json", *_SIDE_FILES], show_progress=True)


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
