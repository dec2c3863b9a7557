import json
import subprocess

from live_servers import environment_of, python_of


def test_bench_times_the_plug_in_inside_vllm(tmp_path):
    arguments = ["bench", "vllm-sampled-b8", "--backend", "cpu", "--baselines", "none", "--json"]
    result = subprocess.run(
        [python_of("vllm"), "-m", "draftgraph", *arguments],
        env=environment_of("vllm", tmp_path),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    (row,) = json.loads(result.stdout)["results"]
    assert 0 < row["ms"] < row["details"]["step_ms"]
    assert row["details"]["bare_ms"] > 0
