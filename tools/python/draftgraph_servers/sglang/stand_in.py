"""A config that SGLang reads in place of the drafter's own.

SGLang loads that with transformers, which cannot read every trainer's, though it needs nothing from
it that the worker does not set. The stand-in also takes the real choice to the workers' processes.
"""

import atexit
import json
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from draftgraph_servers._loading import Choice

_CHOICE_FILE = "draftgraph.json"
_ONE_SMALL_LAYER = {
    "architectures": ["DFlashDraftModel"],
    "dflash_config": {"target_layer_ids": [0]},
    "dtype": "bfloat16",
    "head_dim": 8,
    "hidden_size": 512,
    "max_position_embeddings": 1 << 24,
    "model_type": "qwen3",
    "num_attention_heads": 64,
    "num_hidden_layers": 1,
    "num_key_value_heads": 1,
}


def write_stand_in(choice: Choice) -> str:
    """Returns its folder, which lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix="draftgraph-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "config.json").write_text(json.dumps(_ONE_SMALL_LAYER))
    (folder / _CHOICE_FILE).write_text(json.dumps(asdict(choice)))
    return str(folder)


def is_stand_in(folder: str) -> bool:
    return (Path(folder) / _CHOICE_FILE).is_file()


def read_choice(stand_in: str) -> Choice:
    return Choice(**json.loads((Path(stand_in) / _CHOICE_FILE).read_text()))
