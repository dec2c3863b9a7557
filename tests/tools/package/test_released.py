"""What users have stored with a release opens whole. tests/tools/manual runs its programs."""

import json

from saved_models import RELEASE, drafts_of, load, save

FLAGS = "--tp", 1, "--max-tokens", 8


def assert_drafts_as_released(record):
    saved = json.loads((RELEASE / "generate.json").read_text())
    assert (record["output_ids"], drafts_of(record)) == (saved["output_ids"], drafts_of(saved))


def test_a_compressed_drafter_gives_the_same_drafts(cli):
    assert_drafts_as_released(*cli.records("--drafter", RELEASE / "compressed", *FLAGS))


def test_it_opens_with_whatever_was_copied_from_its_source(cli, tmp_path):
    config, tensors = load(RELEASE / "compressed")
    tensors["verifier_scale"] = tensors["norm.weight"]
    copied = {
        "recipe": 3,
        "input_embedding_scale": 2,
        "rope_theta": 1e4,
        "target_layer_ids": [0, 1],
    }
    copied |= {"attention_mode": "mla", "v_head_dim": 8, "aux_hidden_state_layer_ids": [1, 1]}
    folder = save(tmp_path / "drafter", config | copied, tensors)
    result = cli.run("generate", "--json", "--backend", "cpu", "--drafter", folder, *FLAGS)
    assert_drafts_as_released(json.loads(result.stdout))
    warnings = [line for line in result.stderr.splitlines() if line.startswith("warning: ")]
    for name in *copied, "verifier_scale":
        assert any(f"'{name}'" in line for line in warnings), name
