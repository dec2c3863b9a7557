"""What the kernels compile to for a card that the tests may not have."""

import subprocess
from pathlib import Path

import pytest

from sim_support import BUILD

ROOT = Path(__file__).parents[3]
PROBE = """
#include "core/tma.cuh"
using namespace draftgraph::kernels;
__global__ void probe(const __grid_constant__ TensorMap map, unsigned box, Mbarrier landed) {
  copy_box(box, map, BoxCorner{}, landed, 0);
}
"""


def test_a_bulk_copy_on_sm_120_is_an_instruction_and_no_call(tmp_path):
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    found = [line.partition("=")[2] for line in lines if line.startswith("CMAKE_CUDA_COMPILER:")]
    if "DRAFTGRAPH_CUDA:BOOL=ON" not in lines:
        pytest.skip("needs a build with CUDA")
    if b"sm_120" not in subprocess.check_output([found[0], "--list-gpu-code"]):
        pytest.skip("needs CUDA 12.8")
    (tmp_path / "probe.cu").write_text(PROBE)
    folders = [f"-I{ROOT / name}" for name in ("kernels", "kernels/include", "capture/include")]
    flags = "-std=c++20", "--expt-relaxed-constexpr", "-DDRAFTGRAPH_HAS_CUDA=1", "-arch=sm_120"
    subprocess.run(
        [found[0], *flags, *folders, "-cubin", "probe.cu"], cwd=tmp_path, check=True, timeout=240
    )
    code = (tmp_path / "probe.cubin").read_bytes()
    assert b"probe" in code
    assert b"__cuda_syscall" not in code
