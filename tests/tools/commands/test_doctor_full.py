"""`doctor --full` passes, and each of its rows fails when its subject is broken."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch
from test_doctor import doctor, suites

from draftgraph import Error, _native
from draftgraph._doctor import full
from draftgraph._doctor.checks import Evidence, Status, carry_out
from draftgraph._doctor.machine import Machine
from draftgraph._doctor.suite import attention, factored, models, rows
from sim_support import needs_gpu

VARIANTS = [f"{variant}-{bits}" for variant in full.VARIANTS for bits in ("fp16", "bf16")]
COMPRESSIONS = ["compress-direct-svd", "compress-svd-linear", "compress-activation-svd"]
REPLAYED = [*full.FAMILIES, *VARIANTS, *COMPRESSIONS, "training-step"]


def failure_of(name, device):
    evidence = Evidence.CPU_MODEL if device == "cpu" else Evidence.ONE_GPU
    (check,) = [check for check in full.plan(Machine.find(), evidence) if check.name == name]
    result = carry_out(check, required=False)
    assert result.status is Status.FAILED, result.detail
    return result.detail


def passed(suite):
    return {case.get("name") for case in suite.findall("testcase[system-out]")}


def test_without_cards_every_row_runs_on_the_model(tmp_path):
    result = doctor("--full", "--junit", tmp_path / "report.xml")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert passed(suites(tmp_path / "report.xml")["cpu-model"]) >= {*REPLAYED, "all-reduce"}
    assert f"\ntorch         {torch.__version__}\n" in result.stdout


def test_on_a_gpu_every_row_passes(tmp_path):
    needs_gpu()
    result = doctor("--full", "--junit", tmp_path / "report.xml", env=os.environ)
    assert result.returncode == 0, result.stdout + result.stderr
    assert passed(suites(tmp_path / "report.xml")["one-gpu"]) >= {*REPLAYED, "peak-memory"}


@pytest.mark.parametrize("package", ["torch", "transformers"])
def test_a_missing_package_is_named(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(Error, match=rf"needs PyTorch and transformers \({package}: .* pip install"):
        full.versions()


def test_a_broken_package_is_named(monkeypatch, tmp_path):
    (tmp_path / "transformers.py").write_text("raise RuntimeError('no such operator')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "transformers")
    with pytest.raises(Error, match="transformers: no such operator"):
        full.versions()


def test_rows_that_the_cards_cannot_run_say_why():
    turing = SimpleNamespace(uuid="a", name="Tesla T4", compute_capability=75)
    machine = Machine(_native.make_cpu_driver(1), [turing])
    checks = [*full.plan(machine, Evidence.ONE_GPU), *full.plan(machine, Evidence.TWO_GPU)]
    assert {check.name: check.obstacle for check in checks if check.obstacle} == {
        **{f"{variant}-bf16": "the Tesla T4 has no bf16" for variant in full.VARIANTS},
        "all-reduce": "needs two distinct cards, and found 1",
    }


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_that_ignores_its_input_fails(monkeypatch, device, name):
    def frozen(rank, step, examples, capture=rows.capture):
        graphed = capture(rank, step, examples)
        return lambda _: graphed(*examples)

    monkeypatch.setattr(rows, "capture", frozen)
    assert "differs between replay and eager" in failure_of(name, device)


@pytest.mark.parametrize("name", full.FAMILIES)
def test_a_weight_on_another_device_fails(monkeypatch, device, name):
    def scattered(*arguments, build=models.build):
        model = build(*arguments)
        model.stray = torch.nn.Parameter(torch.zeros(1, device="meta"))
        return model

    monkeypatch.setattr(models, "build", scattered)
    assert failure_of(name, device).startswith("stray is on meta")


@pytest.mark.parametrize("name", VARIANTS)
def test_attention_that_overflows_fails(monkeypatch, device, name):
    mix = attention._mix_features
    monkeypatch.setattr(attention, "_mix_features", lambda *qkv: mix(*qkv) * 1e38 * 1e38)
    assert failure_of(name, device) == "the output is not finite"


def test_autocast_that_does_nothing_fails(monkeypatch, device):
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda kind, *_, **__: autocast(kind, enabled=False))
    assert "is torch.float32, not torch.bfloat16" in failure_of("performer-bf16", device)


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_a_compressor_that_replaces_nothing_fails(monkeypatch, device, name):
    monkeypatch.setattr(factored, "factorise", lambda *_, **__: SimpleNamespace(left=None))
    assert "layers were not replaced" in failure_of(name, device)


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_factors_of_another_matrix_fail(monkeypatch, device, name):
    def wrong(rank, weight, *rest, factorise=factored.factorise, **options):
        return factorise(rank, weight.roll(1, 0), *rest, **options)

    monkeypatch.setattr(factored, "factorise", wrong)
    assert "are off by" in failure_of(name, device)


def test_gradients_that_are_all_zero_fail(monkeypatch, device):
    monkeypatch.setattr(
        torch.autograd, "grad", lambda _, weights: [*map(torch.zeros_like, weights)]
    )
    assert failure_of("training-step", device) == "every result is zero"


def test_on_a_gpu_a_peak_that_misses_live_tensors_fails(monkeypatch):
    needs_gpu()
    peaks = []
    monkeypatch.setattr(
        torch.cuda, "reset_peak_memory_stats", lambda _: peaks.append(torch.cuda.memory_allocated())
    )
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: peaks[0] + 512)
    assert failure_of("peak-memory", "cuda").startswith("the peak rose by 512 bytes")


def test_a_dead_device_fails_the_all_reduce(monkeypatch):
    model = _native.LoggedModel(4, 0)
    model.kill(3)
    monkeypatch.setattr(_native, "make_cpu_driver", lambda _: model.driver)
    assert "device 3" in failure_of("all-reduce", "cpu")
