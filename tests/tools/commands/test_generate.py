import json
import re

import pytest

from draftgraph import TINY_DRAFTER


def test_no_arguments_runs_the_bundled_pair_and_says_where(cli):
    result = cli.run("generate")
    assert result.returncode == 0
    first, taps, last = result.stderr.splitlines()
    assert taps.endswith("layers [0, 2, 3], as target_layer_ids says")
    assert re.search(r"2 virtual devices .*\[cpu-model\]|1 rank.*\[one-gpu\]", first)
    assert re.search(r"mean accepted length \d\.\d\d, \d+ tokens/s", last)
    assert len(result.stdout) > 100


def test_json_matches_the_reference_in_input_order(cli, reference, prompts_file):
    lines = [
        {"text": one["text"]} if index % 2 else {"prompt_ids": one["prompt_ids"]}
        for index, one in enumerate(reference)
    ]
    records = cli.records("--prompts", prompts_file(lines), "--max-tokens", 64, "--ignore-eos")
    for record, expected in zip(records, reference, strict=True):
        rounds = [
            {
                "draft_ids": one["draft_ids"],
                "confidences": pytest.approx(one["confidences"], abs=1e-4),
                "accepted": one["accepted"],
            }
            for one in expected["rounds"]
        ]
        assert record == {
            "output_ids": expected["output_ids"],
            "text": expected["output_text"],
            "mean_accepted_length": sum(one["accepted"] + 1 for one in rounds) / len(rounds),
            "seed": None,
            "cached_tokens": 0,
            "evidence": "cpu-model",
            "rounds": rounds,
        }


def test_streamed_text_is_the_prompt_and_the_json_text(cli):
    # A hot sample is full of partial UTF-8 characters.
    flags = ["--prompt", "é = '", "--temperature", 30, "--seed", 4, "--max-tokens", 80]
    (record,) = cli.records(*flags)
    streamed = cli.run("generate", "--backend", "cpu", *flags).stdout
    assert streamed == re.sub(r"\r\n?", "\n", f"é = '{record['text']}\n")


def test_without_a_drafter_the_tokens_are_the_same(cli, reference):
    (record,) = cli.records(
        "--drafter", "none", "--prompt", reference[2]["text"], "--max-tokens", 9
    )
    assert record["output_ids"] == reference[2]["output_ids"][:9]
    assert record["mean_accepted_length"] == 1


def test_seed_repeats_a_run_and_equal_prompts_differ(cli, prompts_file):
    flags = [
        "--prompts",
        prompts_file([{"text": "def"}] * 2),
        "--temperature",
        1,
        "--max-tokens",
        16,
    ]
    first, again, other = (cli.records(*flags, "--seed", seed) for seed in (1, 1, 2))
    assert first == again
    assert len({tuple(record["output_ids"]) for record in first + other}) == 4


@pytest.mark.parametrize("flags", [("--top-k", 1), ("--top-p", 1e-6)])
def test_tightest_filters_are_greedy(cli, reference, flags):
    (record,) = cli.records("--prompt", "class", "--temperature", 2, "--max-tokens", 12, *flags)
    assert record["output_ids"] == reference[0]["output_ids"][:12]


def test_stop_token_ends_the_output_and_is_left_out_of_the_text(cli, reference, target):
    (target / "generation_config.json").write_text(json.dumps({"eos_token_id": [2046, 11]}))
    flags = ["--target", target, "--drafter", TINY_DRAFTER, "--prompt", "class"]
    (record,) = cli.records(*flags)
    assert (record["output_ids"], record["text"]) == ([7, 493, 868, 11], "(classmethod")
    (record,) = cli.records(*flags, "--ignore-eos", "--max-tokens", 8)
    assert record["output_ids"] == reference[0]["output_ids"][:8]


def test_default_length_shrinks_to_fill_the_context(cli):
    (record,) = cli.records("--prompt-ids", ",".join(["5"] * 1021), "--ignore-eos")
    assert len(record["output_ids"]) == 3


def test_prompt_file_as_windows_saves_it(cli, reference, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"text": "class", "id": 1}\r\n\r\n {"prompt_ids": [493]} ')
    records = cli.records("--prompts", path, "--max-tokens", 4)
    assert [record["output_ids"] for record in records] == [reference[0]["output_ids"][:4]] * 2


def test_prompt_files_that_were_joined_with_their_marks(cli, reference, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"text": "class"}\r\n' * 2)
    records = cli.records("--prompts", path, "--max-tokens", 4)
    assert [record["output_ids"] for record in records] == [reference[0]["output_ids"][:4]] * 2
