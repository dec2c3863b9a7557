"""The reference drafters, and edited copies of checkpoints."""

import json
from pathlib import Path

from safetensors.torch import load_file, save_file

from draftgraph import TINY_DRAFTER

DATA = Path(__file__).parents[1] / "data"
RELEASE = DATA / "release-0.1"
DRAFTERS = {"dspark": TINY_DRAFTER, "dflash": DATA / "tiny-dflash", "eagle3": DATA / "tiny-eagle3"}


def expected_of(method):
    return json.loads((DATA / f"tiny-{method}-expected.json").read_text())


def load(folder):
    return json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")


def save(folder, config, tensors):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(
        {name: t.contiguous().clone() for name, t in tensors.items()}, folder / "model.safetensors"
    )
    return folder


def edited(source, folder, **changes):
    """A copy of a model with those config keys changed. Its other files are links."""
    folder.mkdir()
    for file in source.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def drafts_of(record):
    return [one["draft_ids"] for one in record["rounds"]]


def anchors_of(prompt, record):
    """For each round, the text up to and with its anchor."""
    text, length = prompt + record["output_ids"], len(prompt) + 1
    for one in record["rounds"]:
        yield text[:length]
        length += one["accepted"] + 1
