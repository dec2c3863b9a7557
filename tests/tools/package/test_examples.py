"""The programs in tools/examples. C and C++ ones are built against the installed package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from draftgraph import TINY_DRAFTER, TINY_TARGET, Drafter
from package_support import build_project, run
from saved_models import DRAFTERS, RELEASE, expected_of, load

EXAMPLES = Path(__file__).parents[3] / "tools" / "examples"


def records(*command, device):
    lines = run(sys.executable, *command, device=device).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


@pytest.fixture(scope="module")
def built(installed, tmp_path_factory):
    """Gives an example's build folder."""
    root = tmp_path_factory.mktemp("examples")
    return lambda name, parent=EXAMPLES: build_project(
        parent / name, root / parent.name / name, f"-DCMAKE_PREFIX_PATH={installed}"
    )


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs the CUDA Toolkit")
def test_a_cpp_program_captures_its_own_kernel_on_two_ranks(built, device):
    lines = sorted(run(built("own_kernel") / "own_kernel", device=device).splitlines())
    evidence = lines[0].split(":")[0]
    assert evidence in (["cpu-model"] if device == "cpu" else ["one-gpu", "two-gpu"])
    assert lines == [f"{evidence}: rank 0 has 3", f"{evidence}: rank 1 has 6"]


@pytest.mark.parametrize("parent", [EXAMPLES, RELEASE], ids=["today", "released"])
def test_a_c_program_drafts_the_references_block(parent, built, device, reference, tmp_path):
    prompt = max(reference, key=lambda each: min(each["rounds"][0]["draft_margins"]))
    first_round = prompt["rounds"][0]
    assert min(first_round["draft_margins"]) > 0.25  # so bf16 must agree
    model = AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32)
    hidden = model(torch.tensor([prompt["prompt_ids"]]), output_hidden_states=True).hidden_states
    taps = torch.cat([hidden[layer + 1] for layer in Drafter.describe(TINY_DRAFTER).taps], -1)
    taps.bfloat16().view(torch.int16).numpy().tofile(tmp_path / "taps")
    arguments = device, TINY_DRAFTER, tmp_path / "taps", first_round["anchor"]
    drafts = run(built("draft_in_c", parent) / "draft_in_c", *arguments, device=device)
    assert list(map(int, drafts.split())) == first_round["draft_ids"]


@pytest.mark.parametrize(
    ("drafter", "size", "words"),
    [
        (TINY_DRAFTER, None, "No such file"),
        (TINY_DRAFTER, 0, "whole rows"),
        (TINY_DRAFTER, 2000, "whole rows"),
        (TINY_DRAFTER, 2**25 + 1024, "under 32 MiB"),
        (TINY_TARGET, 1152, "not taps"),
        (TINY_DRAFTER, 1152, "ANCHOR must be"),
    ],
)
def test_the_c_program_refuses_input_that_it_cannot_use(built, tmp_path, drafter, size, words):
    if size is not None:
        (tmp_path / "taps").write_bytes(bytes(size))
    command = [built("draft_in_c") / "draft_in_c", "cpu", drafter, tmp_path / "taps", "five"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def reference_lengths(prompts):
    """The reference goes one token further than the examples, which may take it another round."""
    lengths = [[each["accepted"] + 1 for each in prompt["rounds"]] for prompt in prompts]
    return [each[:-1] if 1 + sum(each[:-1]) == 64 else each for each in lengths]


def assert_accepts_as_the_reference(results, prompts, device):
    found, expected = [each["accepted_lengths"] for each in results], reference_lengths(prompts)
    if device == "cpu":
        assert found == expected
    else:  # bf16 decides a few near-ties between drafts the other way
        mean, expected_mean = (sum(map(sum, x)) / sum(map(len, x)) for x in (found, expected))
        print(f"accepted length {mean:.4f}; the reference's is {expected_mean:.4f}")
        assert mean == pytest.approx(expected_mean, rel=0.02)


@pytest.mark.parametrize("method", DRAFTERS)
def test_a_transformers_target_gives_its_own_greedy_output(device, method):
    reference = expected_of(method)["prompts"]
    program = EXAMPLES / "transformers_target.py"
    assert len(program.read_text().splitlines()) < 80
    texts = [prompt["text"] for prompt in reference]
    results = records(program, TINY_TARGET, DRAFTERS[method], *texts, device=device)
    assert [each["same"] for each in results] == [True] * len(reference)
    assert [each["text"] for each in results] == [prompt["output_text"] for prompt in reference]
    assert_accepts_as_the_reference(results, reference, device)


def test_a_transformers_target_takes_a_drafter_with_no_taps(device, reference):
    arguments = EXAMPLES / "transformers_target.py", TINY_TARGET, "ngram", reference[0]["text"]
    (result,) = records(*arguments, device=device)
    assert result["same"]
    assert max(result["accepted_lengths"]) > 1


def test_a_transformers_target_keeps_its_repetition_penalty(target, reference):
    (target / "generation_config.json").write_text('{"repetition_penalty": 1.5}')
    arguments = EXAMPLES / "transformers_target.py", target, TINY_DRAFTER, reference[0]["text"]
    (result,) = records(*arguments, device="cpu")
    assert result["same"]
    assert result["text"] != reference[0]["output_text"]


def test_a_transformers_target_stops_at_an_end_token_of_zero(target):
    _, tensors = load(target)
    tensors["model.norm.weight"] = torch.zeros_like(tensors["model.norm.weight"])  # token 0 wins
    save_file(tensors, target / "model.safetensors")
    (target / "generation_config.json").write_text('{"eos_token_id": 0}')
    (result,) = records(EXAMPLES / "transformers_target.py", target, "ngram", "def", device="cpu")
    assert (result["same"], result["accepted_lengths"]) == (True, [])


def test_a_transformers_target_reports_the_verifiers_fault(target):
    _, tensors = load(target)
    tensors["model.norm.weight"] = torch.full_like(tensors["model.norm.weight"], torch.nan)
    save_file(tensors, target / "model.safetensors")
    (target / "generation_config.json").write_text('{"eos_token_id": 1}')
    with pytest.raises(AssertionError, match="the round has a fault: LOGITS"):
        records(EXAMPLES / "transformers_target.py", target, TINY_DRAFTER, "def", device="cpu")


@pytest.mark.parametrize("draft_ranks", [2, 1])
def test_a_worker_keeps_its_accepted_length_through_its_cache_and_preemption(
    device, reference, draft_ranks
):
    prompts = reference if device == "cuda" else reference[3:6]
    launch = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    arguments = TINY_TARGET, TINY_DRAFTER, *(each["text"] for each in prompts)
    program = EXAMPLES / "worker" / "serve.py"
    results = records(*launch, program, *arguments, f"--draft-ranks={draft_ranks}", device=device)
    cold, cached, preempted = (
        [each for each in results if each["pass"] == name]
        for name in ("cold", "cached", "preempted")
    )
    assert sum(each["cached"] for each in cached) > sum(each["cached"] for each in cold)
    assert all(each["preemptions"] > 0 for each in preempted[:2])
    assert_accepts_as_the_reference(cold, prompts, device)
    for served in cold, cached, preempted:
        assert [each["text"] for each in served] == [prompt["output_text"] for prompt in prompts]
        for each, first in zip(served, cold, strict=True):
            assert each["accepted_lengths"] == first["accepted_lengths"]
