"""`draftgraph inspect`, and the memory flags of `generate`."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.utils import TensorInfo

from draftgraph import TINY_DRAFTER, TINY_TARGET, _native
from draftgraph._cli.options import Offload
from draftgraph._commands import inspect as _inspect
from draftgraph._commands.model_files import outlines
from saved_models import DRAFTERS, load, save


def inspect(cli, *arguments):
    result = cli.run("inspect", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_it_shows_a_pair_its_shards_and_its_plan(cli):
    pair = TINY_TARGET, "--drafter", TINY_DRAFTER, "--tp", 2
    found = inspect(cli, *pair)
    target, drafter = found["models"]
    assert (target["role"], drafter["role"], drafter["drafts"]) == ("target", "drafter", 7)
    assert target["stored_bytes"] == 2 * target["parameters"]
    assert [shard["vocabulary"] for shard in target["shards"]] == [[0, 1023], [1024, 2047]]
    stored = target["stored_bytes"] + drafter["stored_bytes"]
    assert sum(rank["peak"]["weights"] for rank in found["plan"]) == pytest.approx(stored, rel=0.1)

    plain = found["plan"][0]
    offloaded = inspect(cli, *pair, "--offload", "layers", "--offload", "kv")["plan"][0]
    assert offloaded["peak"]["weights"] < plain["peak"]["weights"]
    assert offloaded["pinned_host_bytes"] > plain["peak"]["kv"]
    flags = (word for name in ("target", "layers", "embeddings") for word in ("--offload", name))
    text = cli.run("inspect", *pair, *flags).stdout
    assert "offloading embeddings, layers; the target's embedding stays" in text
    assert f"{target['parameters']:,} parameters" in text
    assert "1024-2047" in text


def test_tensors_that_follow_from_the_config_are_no_parameters(tmp_path):
    config, tensors = load(TINY_TARGET)
    parameters = sum(tensor.numel() for tensor in tensors.values())
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors["model.norm.weight"]
    older = save(tmp_path / "older", config, tensors)
    assert _inspect.describe("older", older, 1).parameters == parameters


def test_a_drafter_alone_is_planned_as_a_server_would_embed_it(cli):
    small, large = (
        inspect(cli, TINY_DRAFTER, "--max-batch", batch)["plan"][0]["peak"] for batch in (1, 4)
    )
    assert small["kv"] == pytest.approx(1024 * 1024, rel=0.01)  # its 1,024 positions, of 1 KiB
    assert large["kv"] == pytest.approx(4 * small["kv"], rel=0.01)
    assert large["weights"] == small["weights"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TINY_TARGET, "--tp", 5), "rank counts that can"),
        ((TINY_DRAFTER, "--drafter", TINY_DRAFTER), "a target must be"),
        ((TINY_DRAFTER, "--offload", "layers"), "inspect the target"),
        ((TINY_TARGET, "--host-kv-tokens", 64), "needs --offload kv"),
        (("nowhere",), "there is no folder"),
    ],
)
def test_bad_input_gets_one_error(cli, arguments, message):
    result = cli.run("inspect", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line


def test_a_hub_model_is_described_without_its_weights(tmp_path, monkeypatch):
    def snapshot_download(name, allow_patterns, **_):
        assert not any(pattern.endswith(".safetensors") for pattern in allow_patterns)
        (tmp_path / "cache").mkdir()
        shutil.copy(TINY_TARGET / "config.json", tmp_path / "cache")
        return tmp_path / "cache"

    def parse_safetensors_file_metadata(name, file):
        stored = (TINY_TARGET / file).read_bytes()
        header = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])
        header.pop("__metadata__", None)
        return SimpleNamespace(tensors={key: TensorInfo(**info) for key, info in header.items()})

    for stand_in in (snapshot_download, parse_safetensors_file_metadata):
        monkeypatch.setattr(huggingface_hub, stand_in.__name__, stand_in)
    with outlines(["some/model"]) as (outline,):
        assert _inspect.describe("", outline, 2) == _inspect.describe("", TINY_TARGET, 2)


def test_the_command_line_offers_every_offload_flag():
    assert list(Offload) == _native.offload_names()


def test_generate_logs_each_ranks_offload_and_writes_the_same(cli, device, reference, prompts_file):
    prompts = prompts_file([{"prompt_ids": reference[i]["prompt_ids"]} for i in (7, 6, 5, 7)])
    common = (
        "--prompts",
        prompts,
        "--max-tokens",
        8,
        "--devices",
        "0,0" if device == "cuda" else "0,1",
    )
    everything = [word for name in Offload for word in ("--offload", name)]
    small = "--kv-tokens", 1, "--host-kv-tokens", 1024
    result = cli.run("generate", "--json", "--backend", device, *common, *everything, *small)
    assert result.returncode == 0, result.stderr
    for rank in (0, 1):
        assert f"rank {rank} offloads layers, drafter, embeddings, kv: device" in result.stderr
    assert "208 prompt tokens were cached" in result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record.pop("cached_tokens") for record in records] == [0, 0, 0, 208]
    plain = cli.records(*common, "--no-prefix-reuse", backend=device)
    assert not any(record.pop("cached_tokens") for record in plain)
    if device == "cpu":
        assert records == plain
    else:  # the clear choices are compared in C++
        assert [r["output_ids"][0] for r in records] == [r["output_ids"][0] for r in plain]


def test_generate_offloads_nothing_on_unified_memory(cli):
    result = cli.run("generate", "--max-tokens", 2, "--offload", "layers", "--unified-memory")
    assert "rank 0 offloads nothing" in result.stderr
    assert "offloading layers would free none" in result.stderr


def test_drafters_that_depend_on_their_target(cli, tmp_path):
    config, tensors = load(DRAFTERS["eagle3"])
    eagle = save(tmp_path / "eagle", config | {"eagle_config": None}, tensors)
    assert "so inspect that, with --drafter" in cli.run("inspect", eagle).stdout
    for drafter, methods in [
        (eagle, ["eagle3"]),
        (TINY_TARGET, ["model"]),
        ("ngram", []),
    ]:
        found = inspect(cli, TINY_TARGET, "--drafter", drafter, "--tp", 2)
        assert [model["method"] for model in found["models"]] == [None, *methods]
        assert len(found["plan"]) == 2
