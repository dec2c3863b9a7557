"""What runs, but is pointed out: by the library, and so by the command line."""

import json

import pytest
import torch

from draftgraph import TINY_DRAFTER, TINY_TARGET, Drafter, Engine, Error, RankGroup
from saved_models import DRAFTERS, edited, load, save


@pytest.fixture
def group():
    return RankGroup([0, 1], virtual=True)


def warnings_of(group, target, drafter=None):
    with Engine(group, target, drafter, max_batch=1, max_context=16) as engine:
        return engine.warnings


def update(file, **settings):
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    file.write_text(json.dumps(stored | settings), encoding="utf-8-sig")


@pytest.mark.parametrize(("part", "is_exact"), [("head", True), ("mlp", False)])
def test_target_with_compressed_layers_is_pointed_out(cli, group, tmp_path, part, is_exact):
    flags = "--drafter", TINY_TARGET, "--part", part, "--method", "direct-svd", "--samples", 1
    assert cli.run("compress", tmp_path / "out", "--backend", "cpu", *flags).returncode == 0
    warnings = warnings_of(group, tmp_path / "out")
    assert ["compressed" in line for line in warnings] == ([] if is_exact else [True])
    assert warnings_of(group, TINY_TARGET, tmp_path / "out") == []


def test_code_of_the_target_is_pointed_out_and_a_drafters_is_inert(cli, group, target, drafter):
    for folder in target, drafter:
        update(folder / "config.json", auto_map={"AutoModel": "modeling.Model"})
    (line,) = warnings_of(group, target)
    assert "auto_map, which is not run" in line
    assert warnings_of(group, TINY_TARGET, target) == warnings_of(group, TINY_TARGET, drafter) == []
    for command in ["generate", "--max-tokens", 1, "--target", target], ["inspect", target]:
        assert f"warning: {line}" in cli.run(*command).stderr.splitlines()


def test_drafter_with_too_short_a_context_is_pointed_out(group, target):
    update(target / "config.json", max_position_embeddings=4)
    (line,) = warnings_of(group, TINY_TARGET, target)
    assert "the drafter's context is 4 tokens" in line


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_matrix_of_zeros_is_named_once(group, tmp_path, zero):
    config, tensors = load(TINY_TARGET)
    tensors["model.embed_tokens.weight"].fill_(zero)
    tensors["model.layers.3.mlp.up_proj.weight"].flatten()[:-1] = 0  # and so not all
    target = save(tmp_path / "target", config, tensors)
    config, tensors = load(DRAFTERS["dflash"])
    tensors["layers.1.self_attn.v_proj.weight"].fill_(zero)
    drafter = save(tmp_path / "drafter", config, tensors)
    expected = [
        f"{target}: tensor 'model.embed_tokens.weight'",
        f"{drafter}: tensor 'layers.1.self_attn.v_proj.weight'",
    ]
    embedded = group.run(lambda rank: Drafter(rank, drafter, target=target, slots=1).warnings)
    for warnings in *embedded, warnings_of(group, target, drafter):
        assert sorted(line.split(" is all zeros")[0] for line in warnings) == sorted(expected)


@pytest.mark.parametrize("source", [TINY_TARGET, TINY_DRAFTER])
def test_a_drafter_whose_tokens_have_moved_is_refused(group, tmp_path, source):
    folder = save(tmp_path / "drafter", *load(source))
    tokenizer = json.loads((TINY_TARGET / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"added_tokens": []}))
    assert warnings_of(group, TINY_TARGET, folder) == []
    tokenizer["model"]["vocab"] |= {"!": 2, "#": 0}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    cause = "another tokenizer than its target: '!' is token 2 there, and not 0"
    with pytest.raises(Error, match=cause):
        warnings_of(group, TINY_TARGET, folder)
    with pytest.raises(Error, match=cause):
        Drafter(RankGroup([0], virtual=True).ranks[0], folder, target=TINY_TARGET)


def test_tokens_have_moved_in_a_unigram_tokenizer(group, tmp_path, target):
    drafter = save(tmp_path / "drafter", *load(TINY_TARGET))
    for folder, pieces in (target, "abc"), (drafter, "acb"):
        vocabulary = [[piece, -1.0] for piece in pieces]
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    with pytest.raises(Error, match="'b' is token 2 there, and not 1"):
        warnings_of(group, target, drafter)


@pytest.fixture
def misread(tmp_path):
    return edited(DRAFTERS["dflash"], tmp_path / "misread", sample_from_anchor=True)


def stats_after(group, drafter, prompts, tokens, **options):
    with Engine(group, TINY_TARGET, drafter, dtype=torch.float32, **options) as engine:
        for prompt in prompts:
            engine.submit(prompt["prompt_ids"], max_tokens=tokens, ignore_eos=True)
        while not engine.idle:
            engine.step()
        return engine.stats()


def test_the_engines_stats_notice_an_accepted_length_near_one(group, misread, reference):
    stats = stats_after(group, misread, reference[:2], 32)
    (warning,) = stats.warnings
    assert 1 <= stats.accepted_length < 1.2
    assert f"the accepted length is only {stats.accepted_length:.2f}" in warning
    assert "other layers than 1, 2" in warning
    assert stats_after(group, misread, reference[:1], 4).warnings == []  # too few to tell


@pytest.mark.parametrize("drafter", [None, *DRAFTERS.values()], ids=["none", *DRAFTERS])
def test_they_say_nothing_of_a_sound_drafter_however_short_its_drafts(group, reference, drafter):
    stats = stats_after(group, drafter, reference[:3], 32, draft_tokens=1 if drafter else 0)
    assert stats.warnings == []
    assert (stats.accepted_length > 1.3) == bool(drafter)


def test_bench_load_notices_it_too(cli, misread, reference, prompts_file):
    prompts = prompts_file({"prompt_ids": one["prompt_ids"]} for one in reference[:2])
    flags = "--prompts", prompts, "--backend", "cpu", "--max-tokens", 32, "--drafter", misread
    assert "warning: the accepted length is only 1." in cli.run("bench", "load", *flags).stderr
    mended = cli.run("bench", "load", *flags, "--drafter-config", '{"sample_from_anchor": null}')
    assert (mended.returncode, "warning" in mended.stderr) == (0, False)
