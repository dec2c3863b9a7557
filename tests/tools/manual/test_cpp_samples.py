"""Builds each C++ sample against the installed package, and runs those that need no GPU."""

import shutil

import pytest

from manual_support import ROOT, each_version, sample, samples
from package_support import build_project, run
from sim_support import sim

PRELUDE = """
#include <draftgraph/capture_context.hpp>
#include <draftgraph/cpu_driver.hpp>
#include <draftgraph/cuda_driver.hpp>
#include <draftgraph/rank_group.hpp>
using namespace draftgraph;
"""
# What each sample takes for granted. It stands in place of SAMPLE.
ON_THE_CPU = {
    "capture: Prime, capture, replay": "SAMPLE",
    "capture: Buckets, on demand": PRELUDE
    + """
int main() {
  RankGroup group(make_cpu_driver(1), {0});
  Rank& rank = *group.rank(0);
  const auto record_at_size = [](Recorder& recorder, int) { recorder.launch({.name = "op"}); };
  const auto fill_padding = [](int, int) {};
  const int batch = 5;
  SAMPLE
  return rank.graphs().stats().padding_rows == 3 ? 0 : 1;
}""",
    "ranks: Threads or processes": PRELUDE + "void needs_gpus() { SAMPLE }\nint main() {}",
}
WITH_CUDA = {
    "capture: Your own kernels": PRELUDE
    + """
void my_gemm(cudaStream_t, const Buffer&, const Buffer&, const Buffer&);
void step(Recorder& recorder, Buffer a, Buffer b, Buffer c) { SAMPLE }""",
    "capture: Your own capture": PRELUDE
    + """
void capture(Rank& rank, const Step& step, cudaStream_t stream_handle, cudaGraph_t& graph) {
  const StreamView stream{rank.device(), stream_handle};
  SAMPLE
}""",
}
TWIN, FIXTURE = "sim: Twins", "testing: The fixture"
FIXTURE_EXAMPLE = ROOT / "tools/examples/testing"
needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs the CUDA Toolkit")


def each_program(frames):
    found = [each for each in samples("cpp") if each.place in frames]
    programs = [frames[each.place].replace("SAMPLE", each.code) for each in found]
    return pytest.mark.parametrize("program", programs, ids=[each.place for each in found])


def test_every_sample_has_a_test():
    tested = [*ON_THE_CPU, *WITH_CUDA, TWIN, FIXTURE]
    assert {each.place for each in samples("cpp")} == set(tested)


@each_program(ON_THE_CPU)
@each_version("building: CMake", "cmake")
def test_a_sample_builds_as_the_manual_says_and_runs(installed, tmp_path, program, code):
    (tmp_path / "main.cpp").write_text(program)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(mine CXX)\n"
        "add_executable(my_server main.cpp)\n" + code
    )
    build = build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    assert run(build / "my_server") == ""


@needs_nvcc
@each_program(WITH_CUDA)
def test_a_sample_that_calls_cuda_compiles(installed, tmp_path, program):
    (tmp_path / "step.cu").write_text(program)
    run("nvcc", "-std=c++20", "-I", installed / "include", "-c", "step.cu", cwd=tmp_path)
    assert (tmp_path / "step.o").exists()


@needs_nvcc
@each_version(TWIN, "cpp")
def test_the_twin_runs_under_sim(installed, tmp_path, code):
    declaration, registration = code.split("\n\n")
    (tmp_path / "twin.cu").write_text(f"""
#include <cstdio>
#include <draftgraph/twin.hpp>
{declaration}
__global__ void scale(float*, int) {{}}
int main() {{
  {registration}
  float* value = nullptr;
  cudaMallocHost(&value, sizeof(float));
  *value = 21;
  scale<<<1, 1>>>(value, 1);
  cudaDeviceSynchronize();
  std::printf("%g", *value);
}}""")
    run("nvcc", "-cudart", "shared", "-I", installed / "include", "twin.cu", cwd=tmp_path)
    assert sim(tmp_path / "a.out").stdout == "42"


def test_the_fixtures_sample_is_the_example():
    assert sample(FIXTURE, "cpp") == (FIXTURE_EXAMPLE / "step_test.cpp").read_text()


@each_version(FIXTURE, "cpp")
def test_an_outside_test_suite_uses_the_fixture(installed, tmp_path, code):
    shutil.copy(FIXTURE_EXAMPLE / "CMakeLists.txt", tmp_path)
    (tmp_path / "step_test.cpp").write_text(code)
    build = build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    assert "OK ] MyStep.IsCapturedOnEveryRank/cpu_model" in run(build / "my_tests")
