"""A line's own settings, and prompts that are far too long."""

import json
import resource
import subprocess
import sys

import pytest
from tokenizers import Tokenizer

from draftgraph import TINY_TARGET, Error
from draftgraph._commands.prompts import Prompt


def test_a_lines_settings_do_what_the_flags_would_and_win_over_them(cli, prompts_file):
    own = {"temperature": 0.9, "top_k": 30, "top_p": 0.9, "seed": 5, "repetition_penalty": 1.2}
    own |= {"presence_penalty": 0.1, "frequency_penalty": 0.2, "max_tokens": 12}
    flags = [word for name, value in own.items() for word in (f"--{name.replace('_', '-')}", value)]
    (sampled,) = cli.records("--prompt-ids", "5,6", *flags)
    (plain,) = cli.records("--prompt-ids", "5,6", "--max-tokens", 6)
    lines = [
        {"id": 7, "temperature": None, "n": 1, "stop": [], "top_k": -1, "num_beams": 1},
        own,
        {"max_new_tokens": 3, "temperature": 2, "do_sample": False},
        {"stop_token_ids": [plain["output_ids"][1]]},
    ]
    file = prompts_file({"prompt_ids": [5, 6]} | line for line in lines)
    records = cli.records("--prompts", file, "--max-tokens", 6)
    greedy = plain["output_ids"]
    assert [one["output_ids"] for one in records] == [
        greedy,
        sampled["output_ids"],
        greedy[:3],
        greedy[:2],
    ]
    assert [one["seed"] for one in records] == [None, 5, None, None]


def test_a_reported_seed_repeats_its_text_even_after_a_trip_through_a_double(cli, prompts_file):
    flags = "--temperature", 2, "--max-tokens", 8
    _, second = cli.records("--prompts", prompts_file([{"text": "a"}] * 2), *flags)
    line = {"text": "a", "seed": int(float(second["seed"]))}
    (again,) = cli.records("--prompts", prompts_file([line]), *flags)
    assert again["output_ids"] == second["output_ids"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"min_p": 0.1}, '"min_p" cannot be applied'),
        ({"suppress_tokens": [220]}, '"suppress_tokens" cannot be applied'),
        ({"forced_eos_token_id": 0}, '"forced_eos_token_id" cannot be applied'),
        ({"temperature": float("nan")}, "temperature must be from 0"),
        ({"n": 2}, '"n" cannot be applied'),
        ({"sampling_params": {"temperature": 1}}, '"sampling_params" cannot be applied'),
        ({"temperature": "0.7"}, '"temperature" must be a number'),
        ({"top_k": True}, '"top_k" must be a 32-bit whole number'),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
        ({"top_p": 7}, "top_p must be above 0"),
        ({"max_tokens": 1, "max_new_tokens": 2}, "given twice"),
        ({"do_sample": True}, '"do_sample" must be false, or go with'),
    ],
)
def test_one_that_cannot_be_used_is_refused_with_its_line(cli, prompts_file, line, cause):
    error = cli.error("--prompts", prompts_file([{"text": "a"}, {"text": "a"} | line]))
    assert "line 2: " in error
    assert cause in error


@pytest.mark.parametrize("text", ["def f(x): return x\n", "a", "é漢"])
def test_ten_megabytes_are_refused_in_two_gib_of_address_space(prompts_file, text):
    file = prompts_file([{"text": text * (10**7 // len(json.dumps(text)[1:-1]))}])
    result = subprocess.run(
        [sys.executable, "-m", "draftgraph", "generate", "--backend", "cpu", "--prompts", file],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 1
    assert "line 1: the prompt is too long: it has over" in result.stderr


def test_a_long_prompt_that_just_fits_is_tokenised_whole():
    tokenizer = Tokenizer.from_file(str(TINY_TARGET / "tokenizer.json"))
    text = "        return self.something_longer\n" * 3000
    ids = tokenizer.encode(text).ids
    assert Prompt("it", text).token_ids(tokenizer, len(ids)) == ids
    with pytest.raises(Error, match="too long"):
        Prompt("it", text).token_ids(tokenizer, len(ids) // 2)
