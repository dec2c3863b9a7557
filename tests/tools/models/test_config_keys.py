"""Each key and each tensor is used, known to be inert, or refused by name."""

import json
import re

import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from draftgraph import TINY_TARGET, Drafter, Engine, Error, RankGroup
from saved_models import DRAFTERS, edited, load, save

MODELS = DRAFTERS | {"target": TINY_TARGET}
IDS = "eagle_aux_hidden_state_layer_ids"


def describe(model, changes, **options):
    return Drafter.describe(MODELS[model], target=TINY_TARGET, drafter_config=changes, **options)


def refuses(cause):
    return pytest.raises(Error, match=re.escape(cause))


def start(target, drafter=None, **options):
    group = RankGroup([0], virtual=True)
    with Engine(group, target, drafter, max_batch=1, max_context=16, **options) as engine:
        return engine.warnings


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("value", [2.5, False, 0, "fast", [1], {"a": 1}])
@pytest.mark.parametrize("path", ["qk_gain", "rope_parameters.twist", "rope_version"])
def test_an_unknown_key_is_refused_whatever_its_value(model, path, value):
    with refuses(f"'{path}' is not known"):
        describe(model, nested(path, value))


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("dflash", "dflash_config.backbone_rotary_base"),
        ("dflash", "dflash_config.conv_kernel_size"),
        ("dspark", "speculators_config.tree_width"),
        ("eagle3", "eagle_config.skip_first_norm"),
        ("eagle3", "block_size"),
        ("dflash", "dflash_config.version"),
        ("dflash", "dflash_config.filler_token_id"),
        ("dflash", "dflash_mask_token_id"),
        ("dflash", "projector_name"),
        ("target", "rope_parameters.name"),
    ],
)
def test_at_any_depth(model, path):
    with refuses(f"'{path}' is not known"):
        describe(model, nested(path, 2))


def test_a_switch_is_never_bookkeeping():
    with refuses("'converted_layout' is not known"):
        describe("dflash", {"converted_layout": True})


def test_a_setting_in_a_record_of_the_training_is_pointed_out():
    record = {"training_config": {"model": {"is_neox_style": False}, "block_size": 4096}}
    (warning,) = start(TINY_TARGET, DRAFTERS["dflash"], drafter_config=record)
    assert "'is_neox_style' is not read there" in warning


def test_the_override_that_a_refusal_gives_works_and_compress_keeps_it(cli, tmp_path):
    own = load(DRAFTERS["dflash"])[0]["dflash_config"]
    drafter = edited(DRAFTERS["dflash"], tmp_path / "drafter", dflash_config=own | {"a.b": 1}, c=2)
    override = cli.error("--drafter", drafter).partition("config override ")[2]
    flags = "--drafter", drafter, "--drafter-config", override, "--method", "direct-svd"
    result = cli.run("compress", tmp_path / "small", "--backend", "cpu", "--samples", 1, *flags)
    assert result.returncode == 0, result.stderr
    assert start(TINY_TARGET, tmp_path / "small") == []


def test_an_override_cannot_remove_what_is_not_there():
    with refuses("'target_layer_ids' cannot be removed"):
        describe("dflash", {"target_layer_ids": None})


def test_an_override_removes_it(cli, tmp_path):
    target = edited(TINY_TARGET, tmp_path / "target", qk_gain=1, **{"odd\x1b[2J": 1})
    with refuses(r"'odd\u001b[2J' is not known, nor 'qk_gain'"):
        start(target)
    removed = dict.fromkeys(["qk_gain", "odd\x1b[2J"])
    assert start(target, target_config=removed) == []
    assert cli.records(
        "--target", target, "--target-config", json.dumps(removed), "--max-tokens", 1
    )


@pytest.mark.parametrize("model", MODELS)
def test_bookkeeping_changes_nothing(model):
    keys = {
        "_name_or_path": "runs/7",
        "auto_map": {"AutoModel": "model.Model"},
        "id2label": {"0": "LABEL_0"},
        "pruned_heads": {},
        "transformers.js_config": {"kv_cache_dtype": {"q4": "float16"}},
        "unsloth_fixed": True,
        "my_exporter_version": "1.2",
        "training_args": {"window": 3},
        "target_model_name_or_path": "a/b",
        "step_loss_decay": 0.8,
        "ttt_length": 7,
        "num_anchors": 512,
        "decoder_sparse_step": 1,
        "vision_start_token_id": 9,
        "flex_attention_backend": "FLASH",
        "rope_parameters": {"mrope_section": [16, 8, 8], "mrope_interleaved": True},
    }
    assert describe(model, keys) == describe(model, {})


@pytest.mark.parametrize(
    ("model", "path", "off", "on"),
    [
        ("dflash", "input_embedding_scale", 1.0, 2),
        ("dflash", "dflash_config.input_embedding_scale", 1, 0),
        ("dflash", "dflash_config.output_multiplier", 1.0, 0.2),
        ("dflash", "dflash_config.final_logit_softcapping", 0, 20.0),
        ("dflash", "dflash_config.attention_value_scale", 1.0, 0.612),
        ("dflash", "dflash_config.attention_mode", "gqa", "mla"),
        ("dflash", "dflash_config.shift_label", False, True),
        ("dflash", "markov_rank", 0, 32),
        ("dflash", "v_head_dim", 64, 32),
        ("dspark", "attention_sink_bias", False, True),
        ("dspark", "dflash_config.projector_type", "dspark", "domino"),
        ("dspark", "num_aux_layers", 3, 4),
        ("eagle3", "eagle_config.norm_before_fc", False, True),
        ("eagle3", "rope_parameters.partial_rotary_factor", 1.0, 0.5),
        ("eagle3", "is_causal", True, False),
        ("target", "is_causal", True, False),
        ("target", "is_neox_style", True, False),
        ("target", "rope_parameters.factor", 1.0, 4.0),
    ],
)
def test_a_feature_that_is_missing_is_refused_only_when_it_is_on(model, path, off, on):
    assert describe(model, nested(path, off)) == describe(model, {})
    with refuses(f"'{path.rpartition('.')[2]}' "):
        describe(model, nested(path, on))


@pytest.mark.parametrize(
    ("model", "changes", "keys"),
    [
        ("dflash", {"dflash_config": {"block_size": 4}}, ["block_size", "dflash_config"]),
        ("dflash", {"mask_token_id": 7}, ["mask_token_id", "dflash_config"]),
        (
            "dflash",
            {"is_causal": False, "dflash_config": {"causal": True}},
            ["is_causal", "dflash_config.causal"],
        ),
        ("dflash", {IDS: [1, 2]}, [IDS, "target_layer_ids"]),
        ("dspark", {"dspark_markov_rank": 64}, ["dspark_markov_rank", "'markov_rank"]),
        (
            "dspark",
            {"dspark_bonus_anchor": True, "sample_from_anchor": True},
            ["dspark_bonus_anchor", "sample_from_anchor"],
        ),
        ("eagle3", {IDS: [0, 2, 3]}, [IDS, "eagle_config", "taps"]),
        ("eagle3", {"rope_theta": 1e4}, ["rope_theta", "rope_parameters"]),
        (
            "target",
            {"rope_scaling": {"type": "linear", "rope_type": "yarn", "factor": 2}},
            ["rope_scaling.type", "'rope_type'"],
        ),
    ],
)
def test_keys_that_contradict_each_other_are_named(model, changes, keys):
    with pytest.raises(Error) as refusal:
        describe(model, changes)
    assert [key for key in keys if key not in str(refusal.value)] == []


def test_keys_that_repeat_each_other_load_and_the_callers_taps_settle_theirs():
    repeats = {IDS: [2, 3], "target_layer_ids": [1, 2], "pard_token": 2047, "num_aux_layers": 2}
    repeats["dflash_config"] = {"rope_theta": 1e6}
    assert describe("dflash", repeats).taps == (1, 2)
    settled = describe("eagle3", {IDS: [0, 2, 3]}, taps=[0, 2, 3])
    assert (settled.taps, settled.taps_source) == ((0, 2, 3), "caller")
    with refuses("takes no taps"):
        describe("target", {}, taps=[1])


@pytest.mark.parametrize(
    ("layers", "own", "taps"),
    [(36, 5, (1, 9, 17, 25, 33)), (36, 1, (18,)), (7, 3, (1, 2, 4)), (9, 3, (1, 4, 6))],
)
def test_z_labs_defaults(layers, own, taps):
    changes = {"block_size": None, "dflash_config": {"target_layer_ids": None}}
    changes |= {"num_target_layers": layers, "num_hidden_layers": own}
    spec = Drafter.describe(DRAFTERS["dflash"], drafter_config=changes)
    assert (spec.drafts, spec.taps, spec.taps_source) == (15, taps, "default")


def test_specforges_dspark_has_its_own_place_and_defaults(cli, tmp_path):
    config, tensors = load(DRAFTERS["dspark"])
    moved = "markov_rank", "mask_token_id", "target_layer_ids", "confidence_head_with_markov"
    own = {key: config.pop(key) for key in moved} | {"projector_type": "dspark"}
    config |= {"architectures": ["DSparkDraftModel"], "dflash_config": own}
    folder = save(tmp_path / "drafter", config, tensors)
    flags = "--max-tokens", 12, "--drafter"
    assert cli.records(*flags, folder) == cli.records(*flags, DRAFTERS["dspark"])
    no_heads = {"dflash_config": {"markov_rank": None}, "enable_confidence_head": False}
    with refuses("markov_rank and markov_head_type say"):
        start(TINY_TARGET, folder, drafter_config=no_heads)
    with refuses("has shape [1, 224], but config.json calls for [1, 192]"):
        start(
            TINY_TARGET,
            folder,
            drafter_config=nested("dflash_config.confidence_head_with_markov", None),
        )


def test_speculators_block_drafters_rotate_whole_heads(tmp_path):
    layers, _ = load(DRAFTERS["dflash"])
    layers["rope_parameters"]["partial_rotary_factor"] = 0.25
    del layers["dflash_config"], layers["block_size"]
    config = {"transformer_layer_config": layers, "aux_hidden_state_layer_ids": [2, 3]}
    folder = save(tmp_path / "drafter", config | {"mask_token_id": 0}, {})
    assert Drafter.describe(folder, drafter_config={"speculators_model_type": "dflash"}).drafts == 7
    one_layer = {"transformer_layer_config": {"num_hidden_layers": 1}}
    with refuses("'partial_rotary_factor' is not supported"):
        Drafter.describe(folder, drafter_config={"speculators_model_type": "eagle3"} | one_layer)


@pytest.mark.parametrize(
    ("model", "tensor"),
    [
        ("target", "model.embed_norm.weight"),
        ("target", "lm_head.weight_scale"),
        ("target", "logit_bias"),
        ("dspark", "lm_head.weight_scale"),
        ("dspark", "confidence_head.norm.weight"),
        ("eagle3", "model.embed_tokens.weight"),
        ("eagle3", "verifier_gate.weight"),
    ],
)
def test_a_tensor_that_nothing_reads_is_refused_wherever_it_is(tmp_path, model, tensor):
    config, tensors = load(MODELS[model])
    folder = save(tmp_path / "model", config, tensors | {tensor: torch.ones(192)})
    with refuses(f"has a tensor '{tensor}'"):
        start(TINY_TARGET, folder)
    if model == "target":
        with refuses(f"has a tensor '{tensor}'"):
            start(folder)


def test_what_only_training_needs_is_inert(tmp_path):
    config, tensors = load(DRAFTERS["dspark"])
    tensors |= dict.fromkeys(
        ["t2d", "verifier_norm.weight", "verifier_lm_head.weight"], torch.ones(8)
    )
    folder = save(tmp_path / "drafter", config | {"enable_confidence_head": False}, tensors)
    assert start(TINY_TARGET, folder) == []


def test_a_factored_matrix_that_the_model_lacks_is_refused():
    stored = {"format_version": 1, "ranks": {"layers.2.mlp_in": 8}}
    with refuses("'layers.2.mlp_in' is no matrix of this model"):
        describe("dflash", {"draftgraph_low_rank": stored})


def resumed_badly(stored):
    return stored[:3_000_000] + stored[2_000_000:]


def with_a_gap(stored):
    length = int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8 : 8 + length])
    del header["model.layers.2.mlp.up_proj.weight"]
    return (
        stored[:8]
        + json.dumps(header, separators=",:").encode().ljust(length)
        + stored[8 + length :]
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (resumed_badly, "has 1000000 bytes at its end that its header does not cover"),
        (lambda stored: stored + b"\n", "has 1 bytes at its end"),
        (with_a_gap, "has 196608 bytes before tensor"),
    ],
)
def test_bytes_that_the_header_does_not_cover_are_refused(cli, target, damage, cause):
    file = target / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SafetensorError):
        load_file(file)
    assert cause in cli.error("--target", target)
