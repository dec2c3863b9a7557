"""`draftgraph inspect`, and the memory flags of `generate`."""

import json
import shlex

import pytest
import torch

from draftgraph import TINY_DRAFTER, TINY_TARGET, _native
from draftgraph._cli.options import Offload
from saved_models import DRAFTERS, edited, load, save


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


def test_tensors_that_follow_from_the_config_are_no_parameters(cli, tmp_path):
    config, tensors = load(TINY_TARGET)
    parameters = sum(tensor.numel() for tensor in tensors.values())
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors["model.norm.weight"]
    older = save(tmp_path / "older", config, tensors)
    assert inspect(cli, older)["models"][0]["parameters"] == parameters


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
        ((TINY_TARGET, "--host-kv-tokens", 64), "needs kv offload"),
        ((TINY_DRAFTER, "--host-kv-tokens", 64), "inspect the target"),
        ((TINY_DRAFTER, "--try"), "--try runs a pair"),
        ((TINY_TARGET, "--backend", "cpu"), "are for --try"),
        ((TINY_TARGET, "--taps", "1"), "need a --drafter"),
        ((TINY_TARGET, "--drafter-config", "{}"), "need a --drafter"),
        ((TINY_DRAFTER, "--target-config", "{}"), "needs a target"),
        ((TINY_DRAFTER, "--drafter-config", "is_causal=false"), "takes a JSON object"),
        ((TINY_DRAFTER, "--taps", "0,2,5"), "a tap must be from -1 to 4, not 5"),
        ((TINY_DRAFTER, "--taps", "0,2"), "with 2 taps (caller)"),
        ((TINY_DRAFTER, "--drafter-config", '{"a": 1, "a": 2}'), "one key twice"),
        ((TINY_TARGET, "--target", TINY_DRAFTER), "cannot be the --target"),
        (("nowhere",), "there is no folder"),
    ],
)
def test_bad_input_gets_one_error(cli, arguments, message):
    result = cli.run("inspect", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line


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
    assert "from default layers, which --target would show" in cli.run("inspect", eagle).stdout
    assert inspect(cli, eagle)["plan"] == inspect(cli, eagle, "--target", TINY_TARGET)["plan"]
    for drafter, methods in [
        (eagle, ["eagle3"]),
        (TINY_TARGET, ["model"]),
        ("ngram", []),
    ]:
        found = inspect(cli, TINY_TARGET, "--drafter", drafter, "--tp", 2)
        assert [model["method"] for model in found["models"]] == [None, *methods]
        assert len(found["plan"]) == 2


@pytest.mark.parametrize("method", [None, *DRAFTERS])
def test_a_head_size_that_a_gpu_refuses_is_refused(cli, tmp_path, method):
    """One head of 264 takes the place of four of 64."""
    config, tensors = load(DRAFTERS.get(method, TINY_TARGET))
    for name, tensor in tensors.items():
        if name.endswith("o_proj.weight"):
            tensors[name] = tensor[:, torch.arange(264) % 256]
        elif "self_attn" in name:
            tensors[name] = tensor[torch.arange(264) % len(tensor)]
    config |= {"head_dim": 264, "num_attention_heads": 1, "num_key_value_heads": 1}
    folder = save(tmp_path / "wide", config, tensors)
    result = cli.run("inspect", folder)
    assert result.returncode == 1
    assert "head_dim is 264, but the GPU kernels take" in result.stderr
    assert inspect(cli, folder, "--dtype", "fp32")["plan"]  # which only the CPU model runs


def test_a_drafter_that_borrows_is_loaded_without_its_target_too(cli, tmp_path):
    config, tensors = load(DRAFTERS["dflash"])
    folder = save(tmp_path / "drafter", config, tensors | {"sink": torch.ones(4)})
    assert "has a tensor 'sink'" in cli.run("inspect", folder).stderr


@pytest.mark.parametrize("name", ["DFlash2DraftModel", "PEagleDraftModel", "Qwen3MoeForCausalLM"])
def test_a_drafter_of_an_unknown_kind_is_not_called_a_target(cli, tmp_path, name):
    folder = edited(DRAFTERS["dflash"], tmp_path / "drafter", architectures=[name])
    assert f"is {name}, but a drafter must be" in cli.run("inspect", folder).stderr


def test_the_advice_for_a_target_that_only_a_server_runs_works(cli, tmp_path):
    target = edited(TINY_TARGET, tmp_path / "a target", architectures=["OtherForCausalLM"])
    refusal = cli.run("inspect", target, "--drafter", DRAFTERS["dflash"])
    assert refusal.returncode == 1
    assert "use:" not in cli.run("inspect", tmp_path, "--drafter", DRAFTERS["dflash"]).stderr
    found = inspect(cli, *shlex.split(refusal.stderr.split("use: draftgraph inspect")[1]))
    assert (found["models"][0]["taps"], len(found["plan"])) == ([1, 2], 1)
