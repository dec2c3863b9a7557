"""What reaches the terminal, a chart and the standard streams."""

import json
import re
import resource
import subprocess
import sys
from xml.etree import ElementTree

import torch

from draftgraph import TINY_TARGET
from saved_models import edited

STEERING = "\x1b]0;title\x07\x9b2J\u202e"
DRAFTGRAPH = [sys.executable, "-m", "draftgraph"]


def assert_only_text(result):
    shown = result.stdout + result.stderr
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", shown), ascii(shown)
    assert r"\x1b]0;title\x07" in shown


def test_a_prompt_is_shown_as_text_and_is_whole_in_json(tmp_path):
    file = tmp_path / f"{STEERING}.jsonl"
    file.write_text(2 * (json.dumps({"text": f"a\tb\r\nc\rd{STEERING}"}) + "\n"))
    command = [*DRAFTGRAPH, "generate", "--backend=cpu", "--max-tokens=1", "--prompts", file]
    shown = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    assert shown.count("a\tb\r\nc\\rd\\x1b]0;title\\x07\\x9b2J\\u202e") == 2
    assert "\x1b" not in shown


def test_names_and_config_values_are_shown_as_text(cli, tmp_path):
    named = edited(TINY_TARGET, tmp_path / STEERING)
    odd = edited(TINY_TARGET, tmp_path / "odd", architectures=[STEERING], model_type=STEERING)
    assert_only_text(cli.run("inspect", named))
    assert_only_text(cli.run("generate", "--backend=cpu", "--max-tokens=1", "--target", named))
    assert_only_text(cli.run("generate", "--backend=cpu", "--target", tmp_path / f"no{STEERING}"))
    assert "\x1b" not in cli.run("inspect", odd).stderr


def test_saved_results_are_shown_and_charted_as_text(cli, tmp_path):
    texts = dict.fromkeys(("name", "group", "title", "evidence"), STEERING + "\x00\ud800")
    row = texts | {"batch": 1, "context": 1, "ms": 1.0, "details": {STEERING: STEERING}}
    saved, chart = tmp_path / "saved.json", tmp_path / "chart.svg"
    saved.write_text(
        json.dumps({"device": STEERING, "tflops": 1, "pytorch": STEERING, "results": [row]})
    )
    result = cli.run("bench", "--from", saved, "--chart", chart)
    assert result.returncode == 0, result.stderr
    assert_only_text(result)
    assert ElementTree.parse(chart).getroot().tag.endswith("svg")


def test_with_stderr_closed_stdout_has_only_json():
    command = [*DRAFTGRAPH, "generate", "--backend=cpu", "--max-tokens=2", "--json"]
    closed = ["sh", "-c", '"$@" 2>&-', "sh", *command]
    result = subprocess.run(closed, capture_output=True, check=True, timeout=120)
    assert len(json.loads(result.stdout)["output_ids"]) == 2
    failed = subprocess.run([*closed, "--top-p=7"], capture_output=True, timeout=120)
    assert (failed.returncode, failed.stdout) == (1, b"")


def test_convert_says_in_one_line_that_it_cannot_write_and_leaves_nothing(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "config.json").write_text("{}")
    torch.save({"weight": torch.zeros(1 << 18)}, source / "pytorch_model.bin")
    result = subprocess.run(
        [*DRAFTGRAPH, "convert", source, tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.startswith(f"error: cannot write {tmp_path}")) == (1, True)
    assert list(tmp_path.iterdir()) == [source]
