"""`tools/test --servers` installs the servers and runs these. All are `cpu-model` evidence."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from live_servers import DRAFTERS, TARGET, Sglang, Vllm


@pytest.fixture(scope="module", params=[Vllm, Sglang], ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture
def edited(tmp_path):
    """A copy of a model, with keys of its config and some of its tensors changed."""

    def edit(source, config=(), change=lambda tensors: None):
        folder = shutil.copytree(source, tmp_path / source.name)
        settings = json.loads((folder / "config.json").read_text()) | dict(config)
        (folder / "config.json").write_text(json.dumps(settings))
        tensors = load_file(folder / "model.safetensors")
        change(tensors)
        save_file(tensors, folder / "model.safetensors")
        return folder

    return edit


@pytest.fixture
def faulty_drafter(edited):
    """Its logits are NaN after one token in 16."""

    def spoil(tensors):
        tensors["markov_head.markov_w1.weight"][::16] = torch.nan

    return edited(DRAFTERS["dspark"], change=spoil)


@pytest.fixture
def configs_only(tmp_path):
    """The target's folder and the drafter's, with no weights."""
    ignore = shutil.ignore_patterns("*.safetensors")
    return [
        shutil.copytree(source, tmp_path / source.name, ignore=ignore)
        for source in (TARGET, DRAFTERS["dflash"])
    ]
