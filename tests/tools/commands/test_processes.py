"""generate with a process for each rank."""

import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from draftgraph import TINY_DRAFTER, TINY_TARGET, _native
from saved_models import load, save

GENERATE = [sys.executable, "-m", "draftgraph", "generate"]
SAMPLED = ["--temperature", "0.9", "--top-p", "0.9", "--seed", "3", "--max-tokens", "12"]
needs_gpu = pytest.mark.skipif(_native.cuda_device_count() == 0, reason="needs a GPU")
BACKENDS = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def start():
    """Starts one rank as a script would by hand, each posing as a machine of its own."""
    port = free_port()
    started = []

    def start_rank(rank, *flags, world_size=2, backend="cpu", **settings):
        environment = os.environ | {
            "RANK": str(rank),
            "WORLD_SIZE": str(world_size),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port - 1),
            "DRAFTGRAPH_ADDRESS": "127.0.0.1",
            "NCCL_HOSTID": str(rank),
            "NCCL_SOCKET_IFNAME": "lo",
        }
        process = subprocess.Popen(
            [*GENERATE, "--backend", backend, *flags],
            env=environment | settings,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        started.append(process)
        return process

    yield start_rank
    for process in started:
        process.kill()
        process.communicate()


def ends(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


def with_threads(cli, backend, ranks=2):
    devices = ",".join(str(rank % max(1, _native.cuda_device_count())) for rank in range(ranks))
    return cli.records("--devices", devices, *SAMPLED, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ranks_started_by_hand_give_what_threads_do_and_only_the_first_prints(cli, start, backend):
    flags = ["--json", "--transport", "nccl", "--check-ranks", *SAMPLED]
    first, second = [start(rank, *flags, backend=backend) for rank in (0, 1)]
    status, output, errors = ends(first)
    assert status == 0, errors
    assert "2 ranks in processes of their own" in errors
    assert "exchanges by NCCL" in errors
    assert [json.loads(output)] == with_threads(cli, backend)
    assert ends(second) == (0, "", "")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_launchers(cli, launcher, backend):
    if launcher == "torchrun":
        if importlib.util.find_spec("torch") is None:
            pytest.skip("needs PyTorch")
        run = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        command = [*run, f"--master-port={free_port()}", "--nproc-per-node=2", *GENERATE[1:]]
    else:
        if shutil.which("mpirun") is None:
            pytest.skip("needs mpirun")
        command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *GENERATE]
    result = subprocess.run(
        [*command, "--backend", backend, "--json", *SAMPLED],
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    assert [json.loads(result.stdout)] == with_threads(cli, backend)


@pytest.mark.parametrize("machines", [1, 2])
def test_ranks_started_by_srun(cli, start, machines):
    def as_task(rank):
        others = dict.fromkeys(("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"), "")
        return others | {
            "SLURM_PROCID": str(rank),
            "SLURM_LOCALID": str(rank // machines),
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_NUM_NODES": str(machines),
            "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
            "SLURM_JOB_ID": str(os.getpid()),
            "SLURM_STEP_ID": "0",
        }

    first, second = [start(rank, "--json", *SAMPLED, **as_task(rank)) for rank in (0, 1)]
    status, output, errors = ends(first)
    assert (status, "2 ranks in processes of their own" in errors) == (0, True), errors
    assert [json.loads(output)] == with_threads(cli, "cpu")
    assert ends(second) == (0, "", "")


def test_a_command_typed_into_an_interactive_step_runs_alone():
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "1"}
    step |= {"SLURM_PTY_PORT": "4711", "SLURM_TASK_PID": str(os.getpid())}
    command = "generate", "--backend=cpu", "--tp=1", "--max-tokens=1", "--deadline=5"
    ours, terminal = os.openpty()
    with os.fdopen(ours), os.fdopen(terminal) as keyboard:
        result = subprocess.run(
            [sys.executable, "-m", "draftgraph", *command],
            env=os.environ | step,
            stdin=keyboard,
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert (result.returncode, ": 1 rank," in result.stderr) == (0, True), result.stderr


def test_a_rank_without_the_token_is_not_admitted(start):
    first = start(0, "--max-tokens", "2", DRAFTGRAPH_TOKEN="right")
    status, _, errors = ends(start(1, "--max-tokens", "2", DRAFTGRAPH_TOKEN="wrong"))
    assert (status, "DRAFTGRAPH_TOKEN" in errors) == (1, True)
    second = start(1, "--max-tokens", "2", DRAFTGRAPH_TOKEN="right")
    assert [ends(first)[0], ends(second)[0]] == [0, 0]


@pytest.mark.parametrize(
    ("flag", "model", "tensor"),
    [
        ("--target", TINY_TARGET, "model.layers.2.mlp.down_proj.weight"),
        ("--drafter", TINY_DRAFTER, "fc.weight"),
    ],
)
def test_a_rank_with_one_other_weight_is_refused_by_all(start, tmp_path, flag, model, tensor):
    config, tensors = load(model)
    same = save(tmp_path / "same", config, tensors)
    tensors[tensor][-1, 0] += 1
    other = save(tmp_path / "other", config, tensors)
    ranks = [
        start(rank, flag, folder, "--prompt-ids=5") for rank, folder in enumerate((same, other))
    ]
    for status, output, errors in map(ends, ranks):
        assert (status, output) == (1, "")
        assert f"different {flag[2:]}s: tensor '{tensor}' differs" in errors


def test_ranks_share_a_random_seed(start):
    ranks = [start(rank, "--temperature", "1", "--max-tokens", "8") for rank in (0, 1)]
    assert [ends(rank)[0] for rank in ranks] == [0, 0]


@pytest.mark.parametrize(
    ("blow", "said"), [(signal.SIGKILL, "rank 2 has died"), (signal.SIGSTOP, "rank 2")]
)
def test_every_other_rank_names_one_that_is_killed_or_stopped(start, blow, said):
    flags = ["--max-tokens", "900", "--ignore-eos", "--deadline", "8"]
    ranks = [start(rank, *flags, world_size=4) for rank in range(4)]
    assert "4 ranks" in ranks[0].stderr.readline()
    assert "the drafter reads" in ranks[0].stderr.readline()
    ranks.pop(2).send_signal(blow)
    for rank in ranks:
        status, _, errors = ends(rank)
        assert status == 1
        assert errors.startswith("error: ")
        assert said in errors


@pytest.mark.parametrize(("rank", "said"), [(0, "rank 1 of 2 did not"), (1, "not reach rank 0")])
def test_rank_that_never_starts_is_named(start, rank, said):
    status, output, errors = ends(start(rank, "--deadline", "0.5"))
    assert (status, output) == (1, "")
    assert said in errors


def test_bad_input_on_one_rank_ends_the_other(start, tmp_path):
    first, second = start(0), start(1, "--target", str(tmp_path))
    assert str(tmp_path) in ends(second)[2]
    status, _, errors = ends(first)
    assert status == 1
    assert "rank 1" in errors


@pytest.mark.parametrize(
    ("flags", "settings", "said"),
    [
        (["--tp", "4"], {}, "--tp is 4, but the launcher started 2"),
        (["--devices", "0"], {}, "--devices lists 1"),
        (["--deadline", "nan"], {}, "--deadline takes"),
        ([], {"RANK": "2"}, "RANK takes a whole number from 0 to 1, not '2'"),
        ([], {"WORLD_SIZE": "two"}, "WORLD_SIZE takes"),
        ([], {"MASTER_ADDR": ""}, "need MASTER_ADDR"),
    ],
)
def test_bad_settings_are_refused_at_once(start, flags, settings, said):
    status, _, errors = ends(start(0, *flags, **settings))
    assert status == 1
    assert said in errors
