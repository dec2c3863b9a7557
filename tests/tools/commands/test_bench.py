"""`draftgraph bench` on the CPU model. Nothing here depends on how long anything takes."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from draftgraph import Error
from draftgraph._bench import floors, rows
from draftgraph._bench.chart import check_drawable
from draftgraph._bench.report import Report, Result
from draftgraph._bench.run import Run
from draftgraph._bench.worker import Worker, WorkerError
from draftgraph._commands.placement import Backend, Precision, place

GUARD_ROWS = ["launch-guards", "replay-guards"]
MAIN_ROWS = ["draft-b1", "draft-b8", "select", "verify", "llama", "round", "capture", *GUARD_ROWS]


def bench(cli, *arguments):
    result = cli.run("bench", "--backend", "cpu", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return {row["name"]: row for row in json.loads(result.stdout)["results"]}


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)


@pytest.fixture
def saved(tmp_path):
    def row(name, group, batch, **values):
        return Result(name, group, f"title of {name}", "one-gpu", batch, 512, **values)

    results = [
        row("fast", "main", 1, ms=1, floor_ms=0.6, pytorch_ms={"graph": 2, "eager": 9}),
        row("batch-1", "draft-batch", 1, ms=1, pytorch_ms={"graph": 2}),
        row("batch-2", "draft-batch", 2, ms=3, pytorch_ms={"graph": 2}),
    ]
    path = tmp_path / "saved.json"
    path.write_text(Report("a card", 989, 3e12, results=results).to_json())
    return path


def test_without_pytorch_the_main_rows_run_and_say_so():
    result = run_python(
        "import sys; sys.modules['torch'] = None; sys.argv[1:] = ['bench', '--backend', 'cpu'];"
        "from draftgraph._cli import main; main()"
    )
    assert result.returncode == 0, result.stderr
    assert "PyTorch: not installed" in result.stdout
    lines = [line.split() for line in result.stdout.splitlines()]
    assert [words[0] for words in lines if words[-1:] == ["cpu-model"]] == MAIN_ROWS


def test_every_row_runs(cli):
    results = bench(cli, "all", "--tp", 2, "--baselines", "none")
    assert list(results) == [
        row.name for row in rows.all_rows(2) if row.group != "vllm" or find_spec("vllm")
    ]
    for name, result in results.items():
        assert isinstance(result["ms"], float), name
        assert (result["evidence"], result["errors"]) == ("cpu-model", {})
        assert (result["floor_ms"] is None) == (
            name in ("capture", "exchange", "python-draft", "plan", *GUARD_ROWS)
        )
        assert result["projected"] == name.endswith("projection")
    assert results["capture"]["details"]["buckets"] == 16
    assert abs(results["plan"]["details"]["percent_off"]) < 5
    share, projection = results["tp2-share"], results["tp2-projection"]
    exchanging = share["details"]["exchanges"] * projection["details"]["assumed_exchange_ms"]
    assert projection["ms"] == pytest.approx(share["ms"] + exchanging)


def test_aims_are_each_asked_for_once():
    chosen = rows.choose_rows(["aims"], 1)
    assert all(row.reach_ms for row in chosen)
    work = [(row.workload, row.batch, row.tokens, row.is_greedy) for row in chosen]
    assert len(work) == len(set(work)) == 2 * 6 + 2 * 5 + 2 + 3
    assert all("vllm" in row.baselines for row in chosen if row.group != "accept")


def test_every_batch_fills_in_the_batch_groups(cli):
    chosen = rows.choose_rows(["round-batch"], 1, every_batch=True)
    assert [row.batch for row in chosen] == list(range(1, 65))
    (result,) = bench(cli, "verify-batch-5", "--every-batch", "--baselines", "none").values()
    assert (result["batch"], result["errors"]) == (5, {})


def test_several_ranks_run_the_sharded_step_by_default(cli):
    assert list(bench(cli, "--devices", "0,0")) == ["tp-step"]


@pytest.mark.parametrize(
    ("name", "floor_ms"),
    [
        ("draft-b1", 0.65),
        ("draft-b8", 0.68),
        ("select", 0.0254),
        ("accept-b64", 0.1017),  # 512 rows of fp32 logits
        ("verify", 2.65),
        ("llama", 0.81),
        ("dflash-b1", 0.65 - 0.0254),
        ("eagle3-b1", 0.54),  # four passes over 397 MB, and 60 MB to insert
        ("dspark-shortlist-b1", 0.65 - 0.254 + 0.034),
        ("round-batch-1", 0.65 + 2.65),
        ("verify-batch-64", 4.32),  # 8.04 GFLOP a token and 0.16 TFLOP of attention
        ("prefill", 16.3),  # 7.27 GFLOP a token and 1.24 TFLOP of attention
    ],
)
def test_floors_of_an_h100(name, floor_ms):
    (row,) = rows.choose_rows([name], 1)
    assert floors.work_of(row).floor_ms(3.06e12, 989) == pytest.approx(floor_ms, rel=0.01)


def test_failing_row_keeps_its_error_and_loses_no_other():
    good, other = rows.choose_rows(["draft-b1", "llama"], 1)
    too_wide = replace(good, name="too-wide", shards=3, group="tp")
    report = Run(
        place(Backend.CPU, Precision.BF16), [good, too_wide, other], [], 1, print
    ).measure()
    assert report.failed
    assert [result.ms is None for result in report.results] == [False, True, False]
    assert "3 ranks cannot split" in report.results[1].errors["draftgraph"]


def test_worker_that_dies_is_reported_and_replaced():
    worker = Worker("importlib:import_module", "os")
    first = worker.call("getpid")
    with pytest.raises(WorkerError, match="status 7"):
        worker.call("_exit", 7)
    assert worker.call("getpid") not in (first, os.getpid())
    assert worker.stop() == 0


def test_saved_results_flag_what_is_slower_than_the_graph(cli, saved):
    result = cli.run("bench", "--from", saved)
    assert result.returncode == 0, result.stderr
    flagged = [line for line in result.stdout.splitlines() if "SLOWER" in line]
    assert flagged == ["batch-2: SLOWER than the PyTorch graph"]
    assert json.loads(cli.run("bench", "--from", saved, "--json").stdout) == json.loads(
        saved.read_text()
    )


def test_saved_results_can_be_narrowed(cli, saved):
    assert list(bench(cli, "sweeps", "--from", saved)) == ["batch-1", "batch-2"]
    assert "no row or group 'llama'" in cli.run("bench", "llama", "--from", saved).stderr


def test_saved_results_may_have_more_keys_but_not_other_types(cli, saved):
    record = json.loads(saved.read_text())
    saved.write_text(json.dumps(record | {"commit": "abc"}))
    assert json.loads(cli.run("bench", "--from", saved, "--json").stdout) == record
    for key, value in [
        ("ms", "1.2"),
        ("ms", True),
        ("ms", float("nan")),
        ("ms", 1.7e308),
        ("batch", 10**400),
        ("batch", 1.5),
        ("floor_ms", float("inf")),
        ("errors", None),
        ("pytorch_ms", {"graph": []}),
    ]:
        saved.write_text(json.dumps(record | {"results": [record["results"][0] | {key: value}]}))
        result = cli.run("bench", "--from", saved)
        assert result.returncode == 1
        assert f"'{key}' cannot be" in result.stderr


def test_saved_results_may_have_no_rows(cli, saved):
    saved.write_text(Report("a card", 989).to_json())
    assert bench(cli, "--from", saved) == {}
    assert "a card" in cli.run("bench", "--from", saved).stdout


def test_saved_results_name_a_missing_key(cli, saved):
    saved.write_text(saved.read_text().replace('"group"', '"family"', 1))
    result = cli.run("bench", "--from", saved)
    assert result.returncode == 1
    assert "it has no 'group'" in result.stderr


def test_saved_results_that_are_nested_too_deeply_are_refused(cli, saved):
    saved.write_text("[" * 100_000)
    result = cli.run("bench", "--from", saved)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {saved} is not the output of `bench --json`")


def test_saved_details_may_be_text(cli, saved):
    details = '"details": {"scratch_mib": "unknown"}'
    saved.write_text(saved.read_text().replace('"details": {}', details, 1))
    assert "fast: scratch unknown" in cli.run("bench", "--from", saved).stdout


def test_saved_failure_is_shown_and_sets_the_status(cli, saved):
    saved.write_text(saved.read_text().replace('"errors": {}', '"errors": {"compile": "[no]"}', 1))
    result = cli.run("bench", "--from", saved)
    assert result.returncode == 1
    assert "fast: compile FAILED: [no]" in result.stdout


def test_chart_is_drawn_from_saved_results(cli, saved, tmp_path):
    result = cli.run("bench", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert result.returncode == 0, result.stderr
    chart = (tmp_path / "chart.svg").read_text()
    assert all(text in chart for text in ("title of fast", "draft step by batch", "a card"))


@pytest.mark.parametrize("text", ["a card", "title of fast"])
def test_chart_keeps_text_that_looks_like_a_formula(cli, saved, tmp_path, text):
    saved.write_text(saved.read_text().replace(text, "$x^^$"))
    result = cli.run("bench", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert result.returncode == 0, result.stderr
    assert "$x^^$" in (tmp_path / "chart.svg").read_text()


def test_chart_labels_a_negative_time(cli, saved, tmp_path):
    saved.write_text(saved.read_text().replace('"ms": 1,', '"ms": -0.25,', 1))
    cli.run("bench", "fast", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert "-250.0 us" in (tmp_path / "chart.svg").read_text()


def test_chart_refuses_a_point_off_its_axis(cli, saved, tmp_path):
    saved.write_text(saved.read_text().replace('"batch": 2', '"batch": 0'))
    result = cli.run("bench", "--from", saved, "--chart", tmp_path / "chart.svg")
    assert result.returncode == 1
    assert "'batch-2' cannot be charted: its batch is below 1" in result.stderr


def test_chart_without_matplotlib_says_where_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(Error) as caught:
        check_drawable(tmp_path / "chart.svg")
    assert f"{sys.executable} -m pip install matplotlib" in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["draft-step"], "there is no row or group 'draft-step'"),
        (["verify-batch-5"], "with --every-batch any up to 64"),
        (["--every-batch"], "--every-batch needs draft-batch"),
        (["--baselines", "eager,jit"], "--baselines takes"),
        (["--baselines", "graph"], "needs a GPU"),
        (["tp-step"], "needs several ranks"),
        (["verify", "--tp", 2], "only tp-step"),
        (["--tp", 2, "--devices", "0"], "one device a rank"),
        (["--tflops", "nan"], "--tflops takes"),
        (["--chart", "chart.txt"], "--chart takes"),
        (["--chart", "missing/chart.svg"], "no folder missing"),
        (["--from", __file__], "is not the output of"),
        (["--from", "missing.json"], "missing.json"),
        (["--tp", 2, "--from", "saved.json"], "--from measures nothing"),
        (["--every-batch", "--from", "saved.json"], "--from measures nothing"),
    ],
)
def test_bad_flags_get_one_clear_line(cli, arguments, message):
    result = cli.run("bench", "--backend", "cpu", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_command_line_loads_neither_optional_package():
    code = "import sys, draftgraph._cli; print({'torch', 'matplotlib'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"
