"""Ways of saving a model that mean the same give the same tokens."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
INDEX = "model.safetensors.index.json"
PROMPT = ("--prompt-ids", "1,2,3", "--max-tokens", 16)


def tokens(cli, folder):
    (record,) = cli.records("--target", folder, *PROMPT)
    return record["output_ids"]


@pytest.mark.parametrize("stored", [[EMBEDDING], [HEAD], [EMBEDDING, HEAD]])
def test_tied_matrix_under_either_name(cli, tmp_path, pair, stored):
    model = pair.target
    model.weights[HEAD] = model.weights[EMBEDDING]
    expected = tokens(cli, model.save(tmp_path / "untied", np.float32))
    model.config["tie_word_embeddings"] = True
    for name in {EMBEDDING, HEAD} - set(stored):
        del model.weights[name]
    assert tokens(cli, model.save(tmp_path / "tied", np.float32)) == expected


def test_stored_head_that_differs_wins_over_the_tie(cli, tmp_path, pair):
    expected = tokens(cli, pair.target.save(tmp_path / "untied", np.float32))
    pair.target.config["tie_word_embeddings"] = True
    assert tokens(cli, pair.target.save(tmp_path / "tied", np.float32)) == expected


def test_index_decides_between_copies_of_a_tensor(cli, tmp_path, pair):
    folder = pair.target.save(tmp_path / "target", np.float32, files=5)
    expected = tokens(cli, folder)
    places = json.loads((folder / INDEX).read_text())["weight_map"]
    stale = {HEAD: -pair.target.weights[HEAD].astype(np.float32)}
    for file in set(places.values()) - {places[HEAD]}:
        save_file(load_file(folder / file) | stale, folder / file)
    assert tokens(cli, folder) == expected

    del places[HEAD]
    (folder / INDEX).write_text(json.dumps({"weight_map": places}))
    assert f"{HEAD}' must name one of the several shards" in cli.error("--target", folder, *PROMPT)


def test_bias_that_the_config_does_not_declare(cli, tmp_path, pair):
    bias = "model.layers.0.self_attn.q_proj.bias"
    pair.target.weights[bias] = np.ones(8)
    folder = pair.target.save(tmp_path / "target", np.float32)
    assert f"'{bias}' is a bias" in cli.error("--target", folder, *PROMPT)
