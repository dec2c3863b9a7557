"""Faults, useless drafters, stalls, and what is refused at start-up."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from live_servers import (
    DRAFTERS,
    OUTPUTS,
    PROMPTS,
    Refused,
    Sglang,
    Vllm,
)


def test_a_fault_costs_only_its_drafts_and_is_logged_once(kind, faulty_drafter, tmp_path):
    sampled = {"draft": {"draft_sample_method": "probabilistic"}} if kind is Vllm else {}
    with kind(tmp_path, faulty_drafter, **sampled) as server:
        outputs, _, accepted, _ = server.generate()
        assert outputs == OUTPUTS
        assert 0 < accepted < 300
        # So cold that it is the greedy text, though it goes by way of q.
        assert server.generate(PROMPTS[2:], 16, temperature=0.011)[0] == [
            o[:16] for o in OUTPUTS[2:]
        ]
        (line,) = [line for line in server.said() if "fault" in line]
        assert "the fault LOGITS" in line
        if kind is Sglang:
            (state,) = json.loads(server.ask("/server_info"))["internal_states"]
            assert state["dspark_info_record"]["draftgraph_faults"]["LOGITS"] > 10


def test_dummy_weights_load_and_the_log_says_that_they_gain_nothing(kind, configs_only, tmp_path):
    target, drafter = configs_only
    most = {"max_num_seqs" if kind is Vllm else "max_running_requests": 1024}
    with kind(tmp_path, drafter, target=target, load_format="dummy", **most) as server:
        outputs, *_ = server.generate([[1, 2, 3]] * 32, max_tokens=50)
        assert [len(output) for output in outputs] == [50] * 32
        assert sum("the accepted length is 1.0" in line for line in server.said()) == 1


def test_a_stalled_rank_fails_the_health_check(kind, tmp_path):
    patience = {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "20"}
    cores = {"SGLANG_CPU_OMP_THREADS_BIND": "0|0"}
    settings = {
        Vllm: {"tensor_parallel_size": 2, "environment": patience},
        Sglang: {"tp_size": 2, "watchdog_timeout": 20, "environment": cores},
    }
    # The server ends first, since SGLang never answers a request that reached no rank.
    with (
        ThreadPoolExecutor() as threads,
        kind(tmp_path, DRAFTERS["dspark"], **settings[kind]) as server,
    ):
        (worker,) = (pid for pid, name in server.processes().items() if "TP1" in name)
        os.kill(worker, signal.SIGSTOP)
        request = threads.submit(server.generate)
        deadline = time.monotonic() + 120
        while server.is_healthy() and time.monotonic() < deadline:
            time.sleep(1)
        assert not server.is_healthy()
    assert request.exception() is not None


@pytest.mark.parametrize(
    ("server", "settings", "names"),
    [
        (
            Vllm,
            {"draft": {"quantization": "fp8"}, "pipeline_parallel_size": 2},
            "does not support speculative_config.quantization, --pipeline-parallel-size",
        ),
        (Vllm, {"draft": {"speculator_options": {"tap": [1]}}}, "options are drafter_config, taps"),
        (
            Sglang,
            {
                "enable_hierarchical_cache": True,
                "return_hidden_states_mode": "last",
                "speculative_eagle_topk": 4,
                "speculative_draft_model_quantization": "fp8",
            },
            "does not support --enable-hierarchical-cache, --enable-return-hidden-states, "
            "--speculative-eagle-topk 4, --speculative-draft-model-quantization fp8",
        ),
        (
            Sglang,
            {"environment": {"DRAFTGRAPH_OPTIONS": '{"taps": [0, 2, 4]}'}},
            "does not support a tap on the target's last layer, 4",
        ),
    ],
)
def test_what_cannot_work_is_refused_at_start_up_by_name(server, settings, names, tmp_path):
    with pytest.raises(Refused, match=names), server(tmp_path, DRAFTERS["dspark"], **settings):
        pass


def test_an_untested_version_is_told_so(kind, tmp_path):
    newer = tmp_path / f"{kind.name}-99.0.dist-info"
    newer.mkdir()
    (newer / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {kind.name}\nVersion: 99.0\n")
    message = rf"tested with {kind.name} .*, but this is {kind.name} 99.0. Run: pip install"
    with pytest.raises(Refused, match=message), kind(tmp_path, DRAFTERS["dspark"]):
        pass
