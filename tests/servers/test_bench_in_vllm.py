import json
import subprocess

import pytest

from live_servers import environment_of, python_of


def run_beside_vllm(folder, *arguments):
    result = subprocess.run(
        [python_of("vllm"), *arguments],
        env=environment_of("vllm", folder),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def bench(folder, *arguments):
    command = ["-m", "draftgraph", "bench", "--backend", "cpu", "--json", *arguments]
    return json.loads(run_beside_vllm(folder, *command))["results"]


def test_bench_times_the_plug_in_inside_vllm(tmp_path):
    (row,) = bench(tmp_path, "vllm-sampled-b8", "--baselines", "none")
    assert 0 < row["ms"] < row["details"]["step_ms"]
    assert row["details"]["bare_ms"] > 0


def test_bench_times_vllms_first_token(tmp_path):
    (row,) = bench(tmp_path, "prefill", "--baselines", "vllm")
    assert row["vllm_ms"] > 0


_TIME_A_POINT = """
import json, sys
from draftgraph._bench.rows import SWEEP, Row, Workload
from draftgraph._bench.vllm.plan import Plan
from draftgraph._bench.vllm.session import Session
from vllm import _custom_ops

# DSpark and DFlash call two kernels that the wheel has only for a GPU. Values do not matter here.
_custom_ops.rms_norm = lambda output, values, *_: output.copy_(values)
_custom_ops.rotary_embedding = lambda *_: None

row = Row("point", SWEEP, Workload.DRAFT, "tiny-qwen3", sys.argv[1], 3, contexts=(1, 300, 40))
session = Session(Plan((row,), False, None))
head = session._speculator.model.lm_head.weight
print(json.dumps(session.measure(row) | {"head": len(head)}))
"""


@pytest.mark.parametrize(("drafter", "head"), [("dspark", 512), ("dflash", 512), ("eagle3", 128)])
def test_vllms_own_drafter_runs_a_point_of_a_sweep_with_a_head_like_ours(tmp_path, drafter, head):
    output = run_beside_vllm(tmp_path, "-c", _TIME_A_POINT, drafter)
    times = json.loads(output.splitlines()[-1])
    assert times["propose_ms"] > 0
    assert times["head"] == head
