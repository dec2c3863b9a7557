"""`draftgraph bench sweep`, and how vLLM's engines are planned and run."""

import json
from dataclasses import replace

import pytest

from draftgraph._bench.report import Report, Result
from draftgraph._bench.sweep.points import PAIRINGS, draw_rows
from draftgraph._bench.vllm import engines
from draftgraph._bench.vllm.plan import pack_waves, plan_engines
from draftgraph._bench.worker import WorkerError

H100_FREE_BYTES = 83 * 10**9


def point(name, batch, ms, vllm_ms, neighbour_batch, neighbour_ms):
    return Result(
        name,
        "sweep",
        f"greedy dspark-qwen3-4b draft step, batch {batch}",
        "one-gpu",
        batch,
        100,
        ms=ms,
        vllm_ms=vllm_ms,
        neighbour_batch=neighbour_batch,
        neighbour_ms=neighbour_ms,
    )


def save(folder, *results):
    path = folder / "sweep.json"
    path.write_text(Report("a card", 989, seed=7, results=list(results)).to_json())
    return path


def test_a_seed_fixes_the_points():
    assert draw_rows(3, 20, 4) == draw_rows(3, 20, 4) != draw_rows(4, 20, 4)


@pytest.mark.parametrize("seed", range(10))
def test_default_points_cover_every_kind_and_fit_one_card_together(seed):
    rows = draw_rows(seed, 48, 4)
    assert {row.drafter for row in rows} == {"dspark", "dflash", "eagle3"}
    assert len({(row.model, row.is_greedy) for row in rows}) == 4
    assert min(row.batch for row in rows) == 1
    assert 128 < max(row.batch for row in rows) <= 256
    (wave,) = pack_waves(plan_engines(rows, False, 0), H100_FREE_BYTES)
    assert len(wave) == 4


def test_many_points_reach_the_ends_and_keep_within_them():
    rows = draw_rows(0, 3001, len(PAIRINGS))
    assert len(rows) == 3001
    assert {(row.model, row.drafter, row.is_greedy) for row in rows} == set(PAIRINGS)
    contexts = [context for row in rows for context in row.contexts]
    assert (min(contexts), max(contexts)) == (1, 32_768)
    for row in rows:
        assert len(row.contexts) == row.batch
        assert sum(row.contexts) <= 98_304


@pytest.mark.parametrize(("batch", "neighbour"), [(1, 2), (255, 256), (256, 255)])
def test_neighbour_differs_by_one_short_request(batch, neighbour):
    row = replace(draw_rows(0, 1, 1)[0], batch=batch, context=1, contexts=(9000,))
    assert row.neighbour.every_context == (9000, *[1] * (neighbour - 1))


def test_vllms_prompts_allow_for_decoding_while_later_ones_run():
    row = replace(draw_rows(0, 1, 1)[0], batch=3, contexts=(5, 30_000, 20_000))
    (plan,) = plan_engines([row], False, 0)
    assert plan.prompt_lengths(row) == [30_000 - plan.lead - plan.width, 20_000 - plan.lead, 1]


def test_engines_start_together_and_one_that_is_crowded_out_starts_again_alone(monkeypatch):
    rows = draw_rows(0, 4, 4)
    calls = []

    class Worker:
        def __init__(self, _, plan):
            self.drafter = plan.rows[0].drafter

        def call(self, method, *_):
            calls.append(method)
            if self.drafter == "eagle3":
                raise WorkerError("no such model")
            if self.drafter == "dflash" and "stop" not in calls:
                raise WorkerError("CUDA out of memory")
            return "0.1" if method == "version" else {"propose_ms": 2}

        def stop(self):
            calls.append("stop")

    monkeypatch.setattr(engines, "Worker", Worker)
    results = {row: point(row.name, 1, 1, None, 2, 1) for row in rows}
    runner = engines.Engines(Report("a card", 989), results, print)
    runner.run(plan_engines(rows, False, 0), H100_FREE_BYTES)
    assert calls == [
        *["version"] * 4,
        *["measure"] * 2,
        *["stop"] * 4,
        "version",
        "measure",
        "stop",
    ]
    for row, result in results.items():
        expected = (None, {"vllm": "no such model"}) if row.drafter == "eagle3" else (2, {})
        assert (result.vllm_ms, result.errors) == expected


def test_sweep_runs_and_is_shown_again_from_its_json(cli, tmp_path):
    result = cli.run("bench", "sweep", "--backend", "cpu", "--seed", 5, "--points", 6, "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["seed"], len(report["results"])) == (5, 6)
    for row in report["results"]:
        assert min(row["ms"], row["neighbour_ms"], row["floor_ms"]) > 0
        assert abs(row["neighbour_batch"] - row["batch"]) == 1
    (tmp_path / "sweep.json").write_text(result.stdout)
    shown = cli.run("bench", "sweep", "--from", tmp_path / "sweep.json").stdout
    assert "NOT COMPARED with vLLM at 6 of 6 points" in shown
    assert "at none of" not in shown


def test_verdict_names_the_slower_points_and_the_steps(cli, tmp_path):
    saved = save(
        tmp_path,
        point("fine", 1, 1, 2, 2, 1.09),
        point("slow", 8, 3, 2, 9, 3),
        point("steep", 256, 6, 7, 255, 5),
    )
    lines = cli.run("bench", "sweep", "--from", saved).stdout.splitlines()
    assert [line.partition(";")[0] for line in lines[-4:]] == [
        "SLOWER than vLLM at 1 of 3 points:",
        "  slow: 50.0% slower",
        "A STEP of over 10% between neighbouring batches at 1 of 3 points:",
        "  steep: +20.0% beside batch 255",
    ]


def test_clean_sweep_says_so_and_is_charted(cli, tmp_path):
    saved = save(tmp_path, point("fine", 1, 1, 2, 2, 1.09))
    result = cli.run("bench", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert result.returncode == 0, result.stderr
    assert "Slower than vLLM at none of 1 points" in result.stdout
    assert "No step of over 10%" in result.stdout
    chart = (tmp_path / "chart.svg").read_text()
    assert all(text in chart for text in ("seed 7", "greedy dspark-qwen3-4b", "by mean context"))


def test_times_too_far_apart_for_a_ratio_are_still_shown(cli, tmp_path):
    saved = save(tmp_path, point("far", 256, 1e18, 2, 255, 5e-324))
    result = cli.run("bench", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert result.returncode == 0, result.stderr
    assert "A STEP of over 10%" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["swep"], "sweep, sweeps and all"),
        (["--seed", 0], "go only with sweep"),
        (["sweeps", "--points", 3], "go only with sweep"),
        (["sweep", "main"], "no other name"),
        (["sweep", "--every-batch"], "no other name or --every-batch"),
        (["sweep", "--tp", 2], "one rank"),
        (["sweep", "--baselines", "eager"], "no PyTorch baseline"),
        (["sweep", "--seed", 0, "--from", "saved.json"], "--from measures nothing"),
    ],
)
def test_bad_flags_get_one_clear_line(cli, arguments, message):
    result = cli.run("bench", "--backend", "cpu", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line
