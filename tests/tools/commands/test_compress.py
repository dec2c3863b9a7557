"""Low-rank compression: the library call, the command, and running what it writes."""

import json
import resource
import signal
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open

from draftgraph import TINY_TARGET, Error, factorise
from saved_models import DRAFTERS, drafts_of, load, save

EVERYTHING = "--part", "head", "--part", "mlp", "--part", "attention"


def compress(cli, folder, *flags, backend="cpu"):
    result = cli.run("compress", folder, "--json", "--samples", 2, "--backend", backend, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def product_of(factors):
    return torch.from_dlpack(factors.left).double() @ torch.from_dlpack(factors.right).double()


@pytest.mark.parametrize("shape", [(301, 45), (45, 301)])
def test_factors_match_pytorchs_svd(rank, device, shape):
    torch.manual_seed(0)
    weight = torch.randn(shape, device=device)
    inputs = torch.randn(4, 200, shape[1], device=device) * torch.linspace(
        0.2, 3, shape[1], device=device
    )
    samples = inputs.flatten(0, 1).double()
    covariance = samples.T @ samples
    for root, found in [
        (None, factorise(rank, weight, 7)),
        (
            torch.linalg.cholesky(covariance),
            factorise(rank, weight, 7, "activation-svd", inputs=inputs),
        ),
        (
            torch.linalg.cholesky(covariance),
            factorise(rank, weight, 7, "activation-svd", covariance=covariance.float()),
        ),
    ]:
        left, values, _ = torch.linalg.svd(
            weight.double() if root is None else weight.double() @ root
        )
        assert torch.allclose(
            product_of(found), left[:, :7] @ left[:, :7].T @ weight.double(), atol=1e-3
        )
        assert found.error == pytest.approx(float(values[7:].norm() / values.norm()), rel=1e-5)
    assert factorise(rank, weight, 7, "svd-linear").left is None
    assert torch.from_dlpack(factorise(rank, weight.bfloat16(), 7).left).dtype == torch.bfloat16
    with pytest.raises(Error, match="method must be one of"):
        factorise(rank, weight, 7, "qr")
    with pytest.raises(Error, match="max_error must be a number"):
        factorise(rank, weight, 7, "svd-linear", max_error=None)


@pytest.mark.parametrize("drafter", [*DRAFTERS.values(), TINY_TARGET], ids=lambda path: path.name)
def test_factored_drafter_equals_its_factors_multiplied_out(
    cli, device, tmp_path, reference, drafter
):
    """With every token on the shortlist, the head is exact."""
    flags = "--drafter", drafter, "--rank", 96, "--shortlist", 2048, *EVERYTHING
    report = compress(cli, tmp_path / "factored", *flags, backend=device)
    assert {one["rank"] for one in report["matrices"]} == {96}
    config, tensors = load(tmp_path / "factored")
    for key in set(config.pop("draftgraph_low_rank")["ranks"]) - {"lm_head"}:
        dense = tensors.pop(f"{key}.left").float() @ tensors.pop(f"{key}.right").float()
        layer, part = key.rsplit(".", 1)
        layer = {"tiny-eagle3": "midlayer", "tiny-qwen3": f"model.{layer}"}.get(drafter.name, layer)
        modules = {
            "attention_out": {"self_attn.o_proj": dense},
            "mlp_in": {"mlp.gate_proj": dense[::2], "mlp.up_proj": dense[1::2]},
            "mlp_out": {"mlp.down_proj": dense},
        }
        for module, weight in modules[part].items():
            assert f"{layer}.{module}.weight" not in tensors
            tensors[f"{layer}.{module}.weight"] = weight
    del tensors["lm_head.left"], tensors["lm_head.right"]
    save(tmp_path / "dense", config, tensors)

    prompt = "--prompt", reference[2]["text"], "--max-tokens", 40
    prompt += ("--tp", 2) if device == "cpu" else ("--devices", "0,0", "--dtype", "fp16")
    (factored,), (dense,) = (
        cli.records("--drafter", tmp_path / name, *prompt, backend=device)
        for name in ("factored", "dense")
    )
    assert factored["output_ids"] == reference[2]["output_ids"][:40]
    if device == "cpu":
        assert drafts_of(factored) == drafts_of(dense)
    assert factored["mean_accepted_length"] == pytest.approx(
        dense["mean_accepted_length"], rel=0.15
    )


def test_shortlist_recovers_what_the_factors_lose(cli, tmp_path, reference, prompts_file):
    file = prompts_file({"text": one["text"]} for one in reference[:6])
    lone, usual, whole = (
        compress(cli, tmp_path / name, "--prompts", file, *flags)
        for name, flags in [
            ("lone", ("--shortlist", 1)),
            ("usual", ()),
            ("whole", ("--shortlist", 2048)),
        ]
    )
    rounds = [each["accepted"] + 1 for one in reference[:6] for each in one["rounds"]]
    dense = pytest.approx(sum(rounds) / len(rounds))
    assert whole["accepted_length"] == {"before": dense, "after": dense}
    least, some, most = (each["accepted_length"]["after"] for each in (lone, usual, whole))
    assert (some - least) / (most - least) > 1 / 3  # of the loss, for an eighth of the tokens
    assert some > 0.75 * most
    (head,) = usual["matrices"]
    assert (head["rank"], usual["shortlist"]) == (24, 256)
    assert head["weights_read"] == {"before": 2048 * 192, "after": 24 * (2048 + 192) + 256 * 192}
    assert usual["stored_bytes"]["after"] - usual["stored_bytes"]["before"] == 2 * 24 * (2048 + 192)
    with safe_open(tmp_path / "usual" / "model.safetensors", "pt") as stored:
        assert stored.metadata()["draftgraph_low_rank_format_version"] == "1"


def test_shortlist_of_half_the_tokens_keeps_nine_tenths(cli, tmp_path, reference, prompts_file):
    file = prompts_file({"text": one["text"]} for one in reference[:6])
    lone, long = (
        compress(cli, tmp_path / name, "--prompts", file, *flags)["accepted_length"]
        for name, flags in [
            ("lone", ("--shortlist", 1, "--method", "direct-svd")),
            ("long", ("--shortlist", 1024)),
        ]
    )
    before, after = long.values()
    assert lone["after"] < 0.8 * before < 0.9 * before < after


def test_svd_linear_leaves_dense_what_it_would_spoil(cli, tmp_path):
    flags = "--method", "svd-linear", "--rank", 120, "--max-error", 0.4, *EVERYTHING
    report = compress(cli, tmp_path / "out", *flags)
    assert {one["rank"] is None for one in report["matrices"]} == {True, False}
    for one in report["matrices"]:
        assert (one["rank"] is None) == (one["error"] > 0.4)
        assert (one["rank"] or 0) * sum(one["shape"]) < one["shape"][0] * one["shape"][1]


def test_report_does_not_charge_an_error_to_a_dense_matrix(cli, tmp_path):
    flags = "--backend", "cpu", "--samples", 1, "--method", "svd-linear", "--max-error", 0
    report = cli.run("compress", tmp_path / "out", *flags).stdout
    assert "left dense, as factors would have error 0." in report


def test_later_format_and_second_compression_are_refused(cli, tmp_path):
    compress(cli, tmp_path / "once", "--method", "direct-svd")
    assert (
        "compressed already"
        in cli.run("compress", tmp_path / "twice", "--drafter", tmp_path / "once").stderr
    )
    config, tensors = load(tmp_path / "once")
    config["draftgraph_low_rank"]["format_version"] = 2
    assert "reads up to 1; upgrade" in cli.error(
        "--drafter", save(tmp_path / "later", config, tensors)
    )


@pytest.mark.parametrize("flag", ["--prompts", "--calibration"])
def test_a_second_prompt_file_is_refused(cli, tmp_path, flag):
    result = cli.run("compress", tmp_path / "out", flag, "a.jsonl", flag, "b.jsonl")
    assert result.returncode == 1
    assert f"{flag} only once" in result.stderr


def test_nothing_is_overwritten_or_left_half_written(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "exists already" in cli.run("compress", tmp_path).stderr
    command = (
        sys.executable,
        "-m",
        "draftgraph",
        "compress",
        tmp_path / "out",
        "--method",
        "direct-svd",
        "--backend",
        "cpu",
    )
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
    )
    assert result.returncode == 1
    assert "cannot write" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_leaves_nothing(tmp_path, stop):
    command = sys.executable, "-m", "draftgraph", "compress", tmp_path / "out", "--backend", "cpu"
    with subprocess.Popen(
        [*command, "--method", "direct-svd"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # the test's parent may ignore it
    ) as run:
        assert any("measuring" in line for line in run.stderr)
        assert list(tmp_path.glob(".out.*/model.safetensors"))
        run.send_signal(stop)
        assert "Traceback" not in run.communicate(timeout=120)[1]
    assert run.returncode == 128 + stop
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_does_not_wait_for_a_factorisation(tmp_path, stop):
    """A handler in Python would have to, and would end the process with an exit code."""
    program = (
        "import signal; from draftgraph._cli import compress, main\n"
        f"compress.say = lambda line: 'factoring' in line and signal.raise_signal({stop})\n"
        "main()"
    )
    flags = "compress", tmp_path / "out", "--method", "direct-svd", "--backend", "cpu"
    result = subprocess.run(
        [sys.executable, "-c", program, *flags],
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
        timeout=240,
    )
    assert result.returncode == -stop
    assert not list(tmp_path.iterdir())


def test_compressed_model_serves_targets_that_are_padded_differently(cli, tmp_path, reference):
    config, tensors = load(TINY_TARGET)
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:2001]
    shorter = save(tmp_path / "shorter", config | {"vocab_size": 2001}, tensors)
    compress(cli, tmp_path / "out", "--target", shorter, "--drafter", TINY_TARGET)
    (record,) = cli.records("--drafter", tmp_path / "out", "--prompt", "class", "--max-tokens", 16)
    assert record["output_ids"] == reference[0]["output_ids"][:16]
    assert record["mean_accepted_length"] > 2
