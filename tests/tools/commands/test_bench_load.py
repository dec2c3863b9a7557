"""draftgraph bench load, and bench schedule."""

import json
import re

import pytest

from draftgraph._bench.load import Percentiles


def test_percentiles_are_by_nearest_rank():
    assert Percentiles.of(range(200, 0, -1)) == Percentiles(100, 180, 198)
    assert Percentiles.of([3]) == Percentiles(3, 3, 3)
    assert Percentiles.of([]) is None


def test_each_run_replays_every_request(cli, device, prompts_file, tmp_path):
    prompts = prompts_file([{"text": "def __eq__(self, other):"}, {"prompt_ids": [5, 6, 7]}])
    flags = ["--concurrency=4", "--requests=7", "--max-tokens=12", "--ignore-eos", "--schedule"]
    chart = tmp_path / "load.svg"
    result = cli.run(
        "bench",
        "load",
        "--prompts",
        prompts,
        *flags,
        "--backend",
        device,
        "--json",
        "--chart",
        chart,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("7/7") == 3
    report = json.loads(result.stdout)
    assert report["evidence"] == ("cpu-model" if device == "cpu" else "one-gpu")
    plain, drafted, scheduled = report["results"]
    for run in plain, drafted, scheduled:
        assert (run["stats"]["finished"], run["stats"]["output_tokens"]) == (7, 7 * 12)
        assert run["tokens_per_second"] == pytest.approx(7 * 12 / run["seconds"])
        assert 0 < run["first_token_ms"]["p50"] <= run["request_ms"]["p99"] <= 1e3 * run["seconds"]
        assert 0 < run["device_busy"] <= 1
        assert run["stats"]["memory"]["current"]["weights"] > 0
        assert run["name"] in chart.read_text()
    assert plain["accepted_length"] == 1 < scheduled["accepted_length"]
    assert drafted["stats"]["rounds"] < plain["stats"]["rounds"]


def test_table_for_one_token_each_past_the_largest_batch(cli, prompts_file):
    flags = ["--concurrency=70", "--requests=70", "--max-tokens=1", "--drafter=none"]
    prompts = prompts_file([{"prompt_ids": [5]}])
    result = cli.run("bench", "load", "--prompts", prompts, *flags, "--backend=cpu")
    assert result.returncode == 0, result.stderr
    assert "70 requests, 70 at a time" in result.stdout
    assert re.search(r"first token, p99 +[0-9.,]+ ms", result.stdout)
    assert "later token" not in result.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--drafter=none", "--schedule"], "need a --drafter"),
        (["--drafter=ngram", "--schedule"], "confidence head"),
        (["--shape=tiny-qwen3"], "line 1: the target's tokenizer.json is missing"),
        (["--shape=tiny-qwen3", "--drafter=ngram"], "--shape makes up both"),
        (["--prompts=more.jsonl"], "--prompts only once"),
        (["--chart=load.txt"], "--chart takes"),
    ],
)
def test_refusals_come_before_any_run(cli, prompts_file, flags, cause):
    prompts = prompts_file([{"text": "a"}])
    result = cli.run("bench", "load", "--prompts", prompts, "--backend=cpu", *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "1/1" not in result.stderr


def test_synthetic_confidences_are_labelled_and_give_the_length_asked_for(cli):
    flags = ["--batches=1,4", "--context=8", "--rounds=4", "--accepted-length=3"]
    result = cli.run("bench", "schedule", "--backend=cpu", *flags)
    assert result.returncode == 0, result.stderr
    assert "SYNTHETIC" in result.stdout
    lines = [line.replace(",", "").split() for line in result.stdout.splitlines()[-2:]]
    for batch, rows, ms, rate, scheduled_rows in (map(float, line[:5]) for line in lines):
        assert rows == 8 * batch >= scheduled_rows
        assert rate * ms / 1e3 == pytest.approx(3 * batch, rel=0.05)
