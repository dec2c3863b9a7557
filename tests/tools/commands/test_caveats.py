"""What generate runs, but warns of."""

import json

import pytest

from draftgraph import TINY_TARGET


def warnings_of(cli, *flags):
    result = cli.run("generate", "--backend", "cpu", "--prompt", "class", "--max-tokens", 8, *flags)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if line.startswith("warning: ")]


def update(file, **settings):
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    file.write_text(json.dumps(stored | settings), encoding="utf-8-sig")


@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
def test_settings_that_transformers_would_apply_are_named(cli, target, name):
    (target / "generation_config.json").unlink(missing_ok=True)
    update(target / name, repetition_penalty=1.0, num_beams=1, bad_words_ids=[], min_length=None)
    assert warnings_of(cli, "--target", target) == []
    update(target / name, repetition_penalty=1.1, forced_bos_token_id=0)
    (line,) = warnings_of(cli, "--target", target)
    assert f"{name} sets repetition_penalty, forced_bos_token_id," in line


@pytest.mark.parametrize(("part", "is_exact"), [("head", True), ("mlp", False)])
def test_target_with_compressed_layers_is_pointed_out(cli, tmp_path, part, is_exact):
    flags = "--drafter", TINY_TARGET, "--part", part, "--method", "direct-svd", "--samples", 1
    assert cli.run("compress", tmp_path / "out", "--backend", "cpu", *flags).returncode == 0
    warnings = warnings_of(cli, "--target", tmp_path / "out")
    assert ["compressed" in line for line in warnings] == ([] if is_exact else [True])
    assert warnings_of(cli, "--drafter", tmp_path / "out") == []


def test_code_of_the_target_is_pointed_out(cli, target):
    update(target / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    (line,) = warnings_of(cli, "--target", target)
    assert "auto_map, which is not run" in line
    assert warnings_of(cli, "--drafter", target) == []


def test_drafter_with_too_short_a_context_is_pointed_out(cli, target):
    update(target / "config.json", max_position_embeddings=4)
    (line,) = warnings_of(cli, "--drafter", target)
    assert "the drafter's context is 4 tokens" in line
