"""Folders for planning, whose weights are sparse files with only a header."""

import json
import os
from pathlib import Path
from typing import Any

from draftgraph import _native
from draftgraph._hub import SINGLE_FILE
from draftgraph._models import LOOKUP, ModelSource, locate

_MOST_LAYERS = 1024


def without_fetching_weights(source: ModelSource, scratch: Path) -> Path:
    """ModelSource.find(), but a header stands in for each file that the hub's cache lacks."""
    place = Path(LOOKUP) if source.is_lookup else locate(source.name)
    if isinstance(place, Path):
        return place
    cached = source.fetch_settings(place)
    folder = scratch / place.name
    if folder.exists():  # a model that drafts for itself
        return folder
    folder.mkdir(parents=True)
    for file in filter(Path.exists, cached.iterdir()):
        (folder / file.name).symlink_to(file)
    for name, tensors in place.missing_headers(cached).items():
        _write_header(folder / name, tensors)
    return folder


def any_target_of(drafter: _native.DrafterSpec, scratch: Path) -> Path:
    """It has just what a drafter may take from its target."""
    folder = scratch / "its target"
    folder.mkdir()
    config = {
        "vocab_size": drafter.vocabulary,
        "num_hidden_layers": drafter.target_layers or _MOST_LAYERS,
    }
    (folder / "config.json").write_text(json.dumps(config))
    table = {"dtype": "BF16", "shape": [drafter.vocabulary, drafter.hidden_size]}
    size = 2 * drafter.vocabulary * drafter.hidden_size
    tensors = {
        "model.embed_tokens.weight": table | {"data_offsets": [0, size]},
        "lm_head.weight": table | {"data_offsets": [size, 2 * size]},
    }
    _write_header(folder / SINGLE_FILE, tensors)
    return folder


def _write_header(path: Path, tensors: dict[str, dict[str, Any]]) -> None:
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    data_bytes = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    os.truncate(path, 8 + len(header) + data_bytes)
