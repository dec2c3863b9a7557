"""A misread drafter gives the right text too, so these go by its accepted length."""

import json
import shlex

import pytest
import torch
from transformers import AutoModelForCausalLM

from draftgraph import TINY_TARGET, Batch, Drafter, Error, RankGroup
from saved_models import DRAFTERS, edited, expected_of, load, save

DFLASH, EAGLE = 2.46, 2.65  # with the files as they were trained
IDS = "eagle_aux_hidden_state_layer_ids"
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture
def prompts(prompts_file, reference):
    return prompts_file({"prompt_ids": one["prompt_ids"]} for one in reference)


@pytest.fixture
def generate(cli, prompts):
    """Gives the accepted length over the reference's prompts, and stderr."""

    def generate(drafter, *flags, target=TINY_TARGET):
        result = cli.run(
            *("generate", "--target", target, "--drafter", drafter, "--prompts", prompts),
            *("--backend", "cpu", "--ignore-eos", "--max-tokens", 64, "--json", *flags),
        )
        assert result.returncode == 0, result.stderr
        records = map(json.loads, result.stdout.splitlines())
        lengths = [one["accepted"] + 1 for record in records for one in record["rounds"]]
        return round(sum(lengths) / len(lengths), 2), result.stderr

    return generate


def speculators_dspark(folder, advised, **changes):
    layers, tensors = load(DRAFTERS["dflash"])
    for key in "architectures", "block_size", "dflash_config", "num_target_layers":
        del layers[key]
    config = {
        "architectures": ["DSparkDraftModel"],
        "speculators_model_type": "dspark",
        "mask_token_id": 2047,
        "markov_rank": 0,
        "aux_hidden_state_layer_ids": [2, 3],
        "speculators_config": {"proposal_methods": [{"speculative_tokens": advised}]},
        "transformer_layer_config": layers,
    }
    return save(folder, config | changes, tensors)


def test_speculators_files_from_before_sample_from_anchor_have_dflashs_rows(generate, tmp_path):
    length, said = generate(speculators_dspark(tmp_path / "drafter", 7, block_size=8))
    assert (length, "warning" in said) == (DFLASH, False)


def test_one_that_advises_a_whole_block_is_refused_until_the_key_settles_it(tmp_path):
    folder = speculators_dspark(tmp_path / "drafter", 8)
    with pytest.raises(Error, match=r"'sample_from_anchor' is missing.*advises 8"):
        Drafter.describe(folder)
    for value, drafts in (False, 7), (True, 8):
        assert (
            Drafter.describe(folder, drafter_config={"sample_from_anchor": value}).drafts == drafts
        )


def test_a_block_that_says_it_is_not_causal(generate, tmp_path):
    assert generate(edited(DRAFTERS["dflash"], tmp_path / "drafter", is_causal=False))[0] == DFLASH


def first_q(folder, **options):
    rank = RankGroup([0], virtual=True).ranks[0]
    drafter = Drafter(rank, folder, dtype="float32", slots=1, max_context=32, **options)
    zero = torch.tensor([0])
    drafter.add(0)
    drafter.insert(torch.randn(4, 576, generator=torch.manual_seed(0)), zero, zero)
    drafter.draft(Batch(zero, zero + 4, zero + 42, torch.ones(1), zero))
    return torch.from_dlpack(drafter.outputs.probabilities)[0, 0].clone()


@pytest.mark.parametrize("causal", [{"is_causal": True}, {"dflash_config": {"causal": True}}])
def test_the_first_row_of_a_causal_block_sees_what_a_block_of_one_does(causal):
    alone = first_q(DRAFTERS["dspark"], drafter_config={"block_size": 1})
    torch.testing.assert_close(first_q(DRAFTERS["dspark"], drafter_config=causal), alone)
    assert (first_q(DRAFTERS["dspark"]) - alone).abs().max() > 1e-3


def rotating_neighbours(method, folder, **changes):
    config, tensors = load(DRAFTERS[method])
    order = torch.arange(64).view(2, 32).T.flatten()
    for name, tensor in tensors.items():
        if any(f"self_attn.{kind}_" in name for kind in "qk"):
            tensors[name] = tensor.unflatten(0, (-1, 64))[:, order].flatten(0, 1)
    return save(folder, config | changes, tensors)


@pytest.mark.parametrize(
    ("method", "key", "length"),
    [("dflash", "is_neox_style", DFLASH), ("eagle3", "rope_is_neox_style", EAGLE)],
)
def test_a_drafter_that_rotates_neighbours(generate, tmp_path, method, key, length):
    folder = rotating_neighbours(method, tmp_path / "drafter", **{key: False})
    assert generate(folder, "--tp", 2)[0] == length


@pytest.fixture(scope="module")
def first_rounds():
    """For each prompt: its taps and tokens, the anchor, and the reference's first drafts."""
    model = AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32)
    found = []
    for one in expected_of("eagle3")["prompts"]:
        tokens = torch.tensor(one["prompt_ids"])
        hidden = model(tokens[None], output_hidden_states=True).hidden_states
        taps = torch.cat([hidden[layer + 1][0] for layer in (0, 2, 3)], -1).detach()
        found.append((taps, tokens, one["rounds"][0]["anchor"], one["rounds"][0]["draft_ids"]))
    return found


def renamed_target(folder, prefix, is_tied):
    config, tensors = load(TINY_TARGET)
    if not is_tied:
        tensors["lm_head.weight"] = tensors[EMBEDDING].flip(0)
    tensors = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
    return save(folder, config | {"tie_word_embeddings": is_tied}, tensors)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model."])
def test_the_embedding_of_a_multimodal_target(first_rounds, tmp_path, prefix, is_tied):
    target = renamed_target(tmp_path / "target", prefix, is_tied)
    rank, zero = RankGroup([0], virtual=True).ranks[0], torch.tensor([0])
    drafter = Drafter(rank, DRAFTERS["eagle3"], target=target, dtype="float32", slots=1)
    drafter.add(0)
    for taps, tokens, anchor, drafts in first_rounds:
        drafter.insert(taps, zero, zero, tokens=tokens)
        drafter.draft(Batch(zero, zero + len(tokens), zero + anchor))
        assert torch.from_dlpack(drafter.outputs.tokens)[0].tolist() == drafts


def test_one_table_stands_in_for_the_other_only_in_a_tied_target(tmp_path):
    rank = RankGroup([0], virtual=True).ranks[0]
    odd_names = renamed_target(tmp_path / "odd", "tower.", is_tied=False)
    with pytest.raises(Error, match=r"'lm_head\.weight' stands in only if tie_word_embeddings"):
        Drafter(rank, DRAFTERS["eagle3"], target=odd_names)
    for tied in False, None:
        untied = {"tie_word_embeddings": tied}
        with pytest.raises(Error, match=r"has no tensor 'lm_head\.weight'"):
            Drafter(rank, DRAFTERS["dflash"], target=TINY_TARGET, target_config=untied)


def test_tie_keys_that_contradict_each_other_let_nothing_stand_in(tmp_path):
    target = renamed_target(tmp_path / "odd", "tower.", is_tied=False)
    text = {"text_config": {"vocab_size": 2048, "tie_word_embeddings": True}}
    rank = RankGroup([0], virtual=True).ranks[0]
    with pytest.raises(Error, match=r"is false, but 'text_config\.tie_word_embeddings' is true"):
        Drafter(rank, DRAFTERS["eagle3"], target=target, target_config=text)


def test_a_borrowed_table_with_a_scale_is_refused(tmp_path):
    config, tensors = load(TINY_TARGET)
    target = save(tmp_path / "target", config, tensors | {f"{EMBEDDING}_scale": torch.ones(1)})
    with pytest.raises(Error, match=r"embed_tokens\.weight_scale' beside it"):
        Drafter(RankGroup([0], virtual=True).ranks[0], DRAFTERS["eagle3"], target=target)


def test_a_lent_embedding_does_not_replace_a_trained_one():
    own, lent = first_q(DRAFTERS["dspark"]), torch.randn(2048, 192)
    assert not torch.equal(first_q(DRAFTERS["dspark"], embedding=lent), own)
    trained = {"train_embed_tokens": True}
    assert torch.equal(first_q(DRAFTERS["dspark"], embedding=lent, drafter_config=trained), own)


@pytest.mark.parametrize(
    ("changes", "taps"),
    [
        ({"eagle_config": {IDS: [2, 18, 33]}}, (1, 17, 32)),
        ({"eagle_config": {IDS: [1, 17, 32]}}, (1, 17, 32)),
        ({"eagle_config": None, IDS: [2, 18, 33]}, (1, 17, 32)),
        ({"eagle_config": None, IDS: [1, 17, 32]}, (1, 17, 32)),
        ({"eagle_config": {IDS: [2, 16, 33]}}, (2, 16, 33)),
        ({"eagle_config": None, IDS: [2, 16, 33]}, (1, 15, 32)),
    ],
)
def test_the_default_layers_show_how_a_list_counts(changes, taps):
    deep = {"target": TINY_TARGET, "target_config": {"num_hidden_layers": 36}}
    for target in deep, {}:
        assert Drafter.describe(DRAFTERS["eagle3"], drafter_config=changes, **target).taps == taps


def test_they_do_in_a_run_too(generate, tmp_path):
    """Layers of zeros at 0, 6 and 7 make the default layers the trained ones."""
    config, tensors = load(TINY_TARGET)
    padded = {name: tensor for name, tensor in tensors.items() if ".layers." not in name}
    for layer, source in enumerate([None, 0, 1, 2, 3, 4, None, None]):
        for name, tensor in tensors.items():
            if name.startswith(old := f"model.layers.{source or 0}."):
                padded[name.replace(old, f"model.layers.{layer}.")] = tensor * (source is not None)
    config |= {"num_hidden_layers": 8, "layer_types": None}
    target = save(tmp_path / "target", config, padded)
    drafter = edited(DRAFTERS["eagle3"], tmp_path / "drafter", eagle_config={IDS: [2, 4, 5]})
    length, said = generate(drafter, target=target)
    assert length == EAGLE
    assert "layers 1, 3, 4 are read, and not those of 2, 4, 5" in said


def best_options(cli, drafter, *flags):
    result = cli.run(
        "inspect", TINY_TARGET, "--drafter", drafter, "--try", "--backend", "cpu", *flags
    )
    assert result.returncode == 0, result.stderr
    return result.stdout, shlex.split(result.stdout.partition("Use: ")[2])


@pytest.mark.parametrize(
    ("changes", "length", "read"),
    [
        ({"eagle_config": {IDS: [1, 3, 4]}}, 2.51, f"[1, 3, 4], as eagle_config.{IDS} says"),
        ({"eagle_config": None, IDS: [0, 2, 3]}, 2.03, f"[-1, 1, 2], as {IDS} says"),
        ({"eagle_config": None}, 2.33, "[1, 1, 1], a default"),
    ],
)
def test_layers_that_the_files_cannot_tell(cli, generate, prompts, tmp_path, changes, length, read):
    drafter = edited(DRAFTERS["eagle3"], tmp_path / "drafter", **changes)
    found, said = generate(drafter)
    assert found == length
    assert f"the drafter reads the outputs of the target's layers {read}" in said
    shown, options = best_options(cli, drafter, "--prompts", prompts)
    assert f"accepted length {length}: as its files say" in shown
    assert "accepted length 2.65: --taps=0,2,3" in shown
    assert generate(drafter, *options)[0] == EAGLE


def test_an_embedding_that_was_never_trained(cli, generate, tmp_path):
    config, tensors = load(DRAFTERS["eagle3"])
    tensors["embed_tokens.weight"] = 0.02 * torch.randn(2048, 192, generator=torch.manual_seed(0))
    drafter = save(tmp_path / "drafter", config, tensors)
    length, said = generate(drafter)
    assert length < 1.1
    assert "warning: the accepted length is only 1.0" in said
    assert "an embedding that was never trained" in said
    assert generate(drafter, *best_options(cli, drafter)[1])[0] == EAGLE


@pytest.mark.parametrize("stated", [{}, {"rope_is_neox_style": True}])
def test_a_rotation_that_the_config_gets_wrong(cli, prompts_file, reference, tmp_path, stated):
    """On so few prompts, other changes gain a little by luck."""
    drafter = rotating_neighbours("dflash", tmp_path / "drafter", **stated)
    few = prompts_file({"prompt_ids": one["prompt_ids"]} for one in reference[:3])
    tried = json.loads(best_options(cli, drafter, "--prompts", few, "--json")[0])["tried"]
    assert tried["readings"][0]["accepted_length"] < 1.3 < 2 < tried["best"]["accepted_length"]
    assert tried["best"]["config"] == dict.fromkeys(stated or ["is_neox_style"], False)


def test_no_reading_mends_a_damaged_drafter(cli, prompts_file, reference, tmp_path):
    config, tensors = load(DRAFTERS["dflash"])
    tensors["fc.weight"].zero_()
    few = prompts_file({"prompt_ids": one["prompt_ids"]} for one in reference[:1])
    drafter = save(tmp_path / "drafter", config, tensors)
    result = cli.run("inspect", drafter, "--target", TINY_TARGET, "--try", "--prompts", few)
    assert "no reading makes it work" in result.stdout
    assert "'fc.weight' is all zeros" in result.stderr


def test_a_sound_drafter_is_left_as_it_is(cli, prompts):
    shown, options = best_options(cli, DRAFTERS["dspark"], "--prompts", prompts)
    assert (options, "no other reading is clearly better" in shown) == ([], True)
