"""The manual's commands. Those that need no GPU, network or new build are run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer

from draftgraph import TINY_DRAFTER, TINY_TARGET
from draftgraph._cli import app
from manual_support import ROOT, each_version, sample, samples
from sim_support import program

INVOCATION = re.compile(r"^(?:tools/run|draftgraph|torchrun .* -m draftgraph) (.*)", re.M)


def script_of(code):
    """A console block has output too."""
    return "\n".join(re.findall(r"^\$ (.*)", code, re.M)) or code


@pytest.fixture
def shell(tmp_path):
    """Runs a script in a folder that looks like a checkout, and knows `draftgraph`."""
    (tmp_path / "tools").mkdir()
    (tmp_path / "bin").mkdir()
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for name in "examples", "python":
        (tmp_path / "tools" / name).symlink_to(ROOT / "tools" / name)
    python = shlex.quote(sys.executable)
    for name, command in {
        "tools/run": f"{python} -m draftgraph",
        "bin/draftgraph": f"{python} -m draftgraph",
        "bin/python": python,
        "bin/torchrun": f"{python} -m torch.distributed.run --standalone --local-addr=127.0.0.1",
    }.items():
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tmp_path / name).chmod(0o755)
    settings = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
        "models": "tools/python/draftgraph/models",
    }

    def run(code, status=0):
        result = subprocess.run(
            ["bash", "-ec", script_of(code)],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize("block", samples("sh", "console"), ids=lambda block: block.place)
def test_every_block_parses_and_its_commands_and_flags_exist(block):
    script = script_of(block.code)
    assert subprocess.run(["bash", "-n", "-c", script]).returncode == 0
    commands = typer.main.get_command(app).commands
    for arguments in INVOCATION.findall(script.replace("$load", "draftgraph bench load")):
        words = shlex.split(arguments, comments=True)
        command = commands.get(" ".join(words[:2])) or commands[words[0]]
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        ours = words[: words.index("--")] if "--" in words else words
        assert {word for word in ours if word.startswith("--")} <= flags


@each_version("generate: draftgraph generate", "sh")
def test_generate_with_the_sample_prompt_file(code, shell, tmp_path):
    (tmp_path / "prompts.jsonl").write_text(sample("generate: Prompt files", "json"))
    output = shell(code)
    assert output.count('"output_ids"') == 2
    assert output.count("mean accepted length") >= 2


@each_version("README: Check your own CUDA program", "console")
def test_the_readmes_faulty_program_gives_its_finding(code, shell):
    program("samples")
    assert code.splitlines()[-1].removesuffix("; ...") in shell(code, status=1)


@each_version("sim: sim", "sh")
def test_sim_writes_a_report_like_the_sample(code, shell, tmp_path):
    program("nccl_rules")
    for name in "escaped_work.cu", "fault.cuh":
        shutil.copy(
            ROOT / "tests/sim/faults" / name, tmp_path / name.replace("escaped_work", "step")
        )
    shell(code.rstrip() + " stream", status=1)
    found = json.loads((tmp_path / "findings.jsonl").read_text().splitlines()[0])
    shown = json.loads(sample("sim: Findings", "json"))
    assert (found["rule"], found.keys()) == (shown["rule"], shown.keys())
    assert found["sites"][0].keys() == shown["sites"][0].keys()


@each_version("compress: Low-rank compression", "sh")
def test_compress_writes_the_format_of_the_sample(code, shell, tmp_path):
    compress, generate = code.splitlines()
    script = f"{compress} --samples 1\n{generate} --max-tokens 4"
    for flag, folder in ("--target", TINY_TARGET), ("--drafter", TINY_DRAFTER):
        script = script.replace(f"{flag} DIR|HUB_ID", f"{flag} {shlex.quote(str(folder))}")
    shell(script)
    ((key, shown),) = json.loads("{" + sample("compress: The format", "json") + "}").items()
    written = json.loads((tmp_path / "NEW_FOLDER/config.json").read_text())[key]
    assert (written.keys(), written["format_version"]) == (shown.keys(), shown["format_version"])


@each_version("embedding: 2. A `transformers` target", "sh")
def test_the_transformers_example(code, shell):
    assert '"same": true' in shell(code)
