"""The engine from Python."""

import itertools
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from draftgraph import (
    TINY_DRAFTER,
    TINY_TARGET,
    Drafter,
    Engine,
    Error,
    ErrorCode,
    Finish,
    RankGroup,
    _native,
)

SMALL = {"max_batch": 4, "max_context": 128}


def drain(engine):
    tokens, endings = defaultdict(list), {}
    while not engine.idle:
        for progress in engine.step():
            assert progress.request not in endings
            tokens[progress.request] += progress.tokens
            if progress.finish:
                endings[progress.request] = progress.finish
    return tokens, endings


@pytest.fixture
def group(device, virtual_devices):
    return virtual_devices.group([0, 1]) if device == "cpu" else RankGroup([0, 0])


@pytest.mark.parametrize("schedule_drafts", [False, True])
def test_requests_end_in_their_own_ways(virtual_devices, reference, schedule_drafts):
    ranks = virtual_devices.group([0, 1])
    options = SMALL | {"dtype": "float32", "schedule_drafts": schedule_drafts}
    prompt, output = reference[0]["prompt_ids"], reference[0]["output_ids"]
    with Engine(ranks, TINY_TARGET, TINY_DRAFTER, **options) as engine:
        whole = engine.submit(prompt, max_tokens=20)
        stopped = engine.submit(prompt, max_tokens=20, stop_tokens=[output[9]])
        dropped = engine.submit(prompt, max_tokens=20)
        assert engine.cancel(dropped)
        tokens, endings = drain(engine)
        assert endings == {whole: "length", stopped: Finish.STOP_TOKEN, dropped: Finish.CANCELLED}
        assert tokens == {
            whole: output[:20],
            stopped: output[: output.index(output[9]) + 1],
            dropped: [],
        }
        assert not any(engine.cancel(number) for number in (whole, -1, 2**70))
        stats = engine.stats()
        assert (stats.finished, stats.cancelled, stats.running) == (3, 1, 0)
        assert stats.output_tokens == sum(map(len, tokens.values()))
        assert stats.verified[0] >= stats.accepted[0] > 0
        assert stats.memory == ranks.ranks[0].memory_use
        assert ((4, 16) in engine.round_costs()) == schedule_drafts


def test_seeds_repeat_and_survive_a_sleep(group):
    with Engine(group, TINY_TARGET, TINY_DRAFTER, max_batch=1, max_context=64) as engine:
        for seed in (7, None, None, 7):
            engine.submit([5, 6], max_tokens=12, temperature=1, seed=seed, ignore_eos=True)
        engine.sleep()
        assert engine.is_asleep
        assert engine.stats().memory.current.weights == 0
        engine.wake()
        tokens, _ = drain(engine)
    assert tokens[0] == tokens[3] != tokens[1] != tokens[2]


def test_unseeded_engines_differ_and_report_what_repeats_them(virtual_devices):
    def sample(seed=None):
        with Engine(virtual_devices.group([0]), TINY_TARGET, **SMALL) as engine:
            engine.submit([5, 6], max_tokens=24, temperature=1.5, seed=seed, ignore_eos=True)
            (first,) = engine.step()
            return first.tokens + drain(engine)[0][0], engine.seed, first.seed

    tokens, engines_seed, requests_seed = sample()
    assert sample()[0] != tokens
    assert sample(requests_seed)[0] == tokens
    with Engine(virtual_devices.group([0]), TINY_TARGET, seed=engines_seed, **SMALL) as engine:
        engine.submit([5, 6], max_tokens=24, temperature=1.5, ignore_eos=True)
        assert drain(engine)[0][0] == tokens


def test_it_has_its_ranks_to_itself_until_it_is_closed(group):
    engine = Engine(group, TINY_TARGET, TINY_DRAFTER, **SMALL)
    engine.submit([5, 6], ignore_eos=True, max_tokens=50)
    engine.step()
    with pytest.raises(Error, match="belongs to an Engine"):
        group.run(lambda rank: Drafter(rank, TINY_DRAFTER))
    with pytest.raises(Error, match="belongs to an Engine"):
        Engine(group, TINY_TARGET)
    assert drain(engine)[1] == {0: Finish.LENGTH}
    engine.close()
    assert group.ranks[0].memory_use.current.weights == 0
    with pytest.raises(Error, match="closed"):
        engine.step()
    with pytest.raises(Error, match="the whole group"):
        Engine(group.ranks[0], TINY_TARGET)
    Engine(group, TINY_TARGET, **SMALL)  # which is dropped at once
    group.run(lambda rank: rank.barrier())


def test_bad_requests_are_refused_and_cost_nothing(virtual_devices):
    engine = Engine(virtual_devices.group([0]), TINY_TARGET, max_waiting=1, **SMALL)
    for prompt, settings, cause in [
        ("text", {}, "prompt must be a sequence of token ids"),
        (itertools.count(), {}, "prompt is too long"),
        ([1.5], {}, "a token must be"),
        ([1], {"max_tokens": 128}, "max_tokens can be at most 127"),
        ([1], {"temperature": 10**400}, "temperature must be a number"),
        ([1], {"temperature": float("nan")}, "temperature must be from"),
        ([1], {"seed": 0.5}, "seed must be an integer"),
        ([1], {"stop_tokens": 5}, "stop_tokens must be a sequence"),
        ([1], {"stop_tokens": range(257)}, "count of stop tokens"),
    ]:
        with pytest.raises(Error, match=cause):
            engine.submit(prompt, **{"max_tokens": 2} | settings)
    assert engine.submit([1], max_tokens=2) == 0
    with pytest.raises(Error) as full:
        engine.submit([1], max_tokens=2)
    assert full.value.code is ErrorCode.QUEUE_FULL
    assert drain(engine)[1] == {0: Finish.LENGTH}


def test_given_costs_replace_the_profile(virtual_devices):
    options = SMALL | {"schedule_drafts": True, "round_ms": lambda batch, rows: batch + rows}
    with Engine(virtual_devices.group([0, 1]), TINY_TARGET, TINY_DRAFTER, **options) as engine:
        assert all(ms == sum(size) for size, ms in engine.round_costs().items())
        assert virtual_devices.calls("launch_graph") == []


NVTX_TOOL = """
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  return fprintf(stderr, "push %s\\n", range->message.ascii);
}
static int pop(nvtxDomainHandle_t domain) { return fputs("pop\\n", stderr); }
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get) {
  NvtxFunctionTable table;
  unsigned size;
  const NvtxExportTableCallbacks* callbacks = get(NVTX_ETID_CALLBACKS);
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
"""


def test_nvtx_ranges_name_each_phase(tmp_path):
    cache = (Path(_native.__file__).parents[2] / "CMakeCache.txt").read_text()
    compilers = [line for line in cache.splitlines() if line.startswith("CMAKE_CUDA_COMPILER:")]
    if "DRAFTGRAPH_CUDA:BOOL=ON" not in cache:
        pytest.skip("needs a build with CUDA")
    (tmp_path / "tool.c").write_text(NVTX_TOOL)
    build = [
        compilers[0].partition("=")[2],
        "-shared",
        "-Xcompiler=-fPIC",
        "tool.c",
        "-o",
        "tool.so",
    ]
    subprocess.run(build, cwd=tmp_path, check=True, timeout=120)
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "draftgraph",
            "generate",
            "--backend=cpu",
            "--tp=1",
            "--max-tokens=4",
            "--json",
        ],
        env=os.environ | {"NVTX_INJECTION64_PATH": str(tmp_path / "tool.so")},
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    lines = result.stderr.splitlines()
    pushed = [line.split()[1] for line in lines if line.startswith("push ")]
    assert set(pushed) == {
        "plan",
        "prefill",
        "round",
        "wait",
        "draft",
        "verify",
        "accept",
        "insert",
    }
    assert lines.count("pop") == len(pushed)
