"""What is installed and exported is the public interface, and no more."""

import ctypes
import re

import draftgraph
from draftgraph import _native
from manual_support import ROOT
from package_support import build_project, exported, run

# Exported so that copies of the library share their state: see capture/process_wide.hpp.
PROCESS_WIDE = {
    "this_thread_state",
    "adopted_graphs",
    "new_scratch_step",
    "on_cuda::NcclEndings::of",
}


def headers(installed):
    folder = installed / "include/draftgraph"
    return {str(path.relative_to(folder)): path for path in folder.rglob("*")}


def test_the_public_headers_and_the_licence_are_installed(installed):
    layers = "capture", "mock_cuda", "kernels", "runtime", "tools"
    public = (path for layer in layers for path in (ROOT / layer).rglob("include/draftgraph/*.h*"))
    assert headers(installed).keys() == {path.name for path in public}
    assert "Apache License" in (installed / "share/doc/draftgraph/LICENSE").read_text()


def test_every_header_stands_alone(installed):
    for path in headers(installed).values():
        language = ("-xc", "-std=c99") if path.suffix == ".h" else ("-xc++", "-std=c++20")
        assert run("c++", *language, "-fsyntax-only", "-w", "-I", installed / "include", path) == ""


def test_the_version_is_the_same_everywhere(installed, cli):
    numbers = re.findall(r"#define \w+ (\d+)", headers(installed)["version.hpp"].read_text())
    assert draftgraph.__version__ == ".".join(numbers)
    dg_version = ctypes.CDLL(next(installed.rglob("libdraftgraph.so.1"))).dg_version
    dg_version.restype = ctypes.c_char_p
    assert dg_version().decode() == draftgraph.__version__
    assert cli.run("--version").stdout == f"draftgraph {draftgraph.__version__}\n"


def test_the_c_library_and_the_extension_export_only_their_interfaces(installed):
    declared = re.findall(r"\b(dg_\w+)\(", headers(installed)["draftgraph.h"].read_text())
    (library,) = installed.rglob("libdraftgraph.so.1")
    assert exported(library) == set(declared)
    assert exported(_native.__file__) == {"PyInit__native"}
    for file in library, _native.__file__:  # so that they load without CUDA's libraries
        assert not re.findall(r"NEEDED.*lib(?:cu|nccl).*", run("readelf", "--dynamic", file))


def test_a_users_shared_library_exports_none_of_our_private_names(installed, tmp_path):
    (tmp_path / "plugin.cpp").write_text("""
#include <draftgraph/cpu_driver.hpp>
#include <draftgraph/engine.hpp>
using namespace draftgraph;
void serve(const Checkpoint& target) {
  const auto group = std::make_shared<RankGroup>(make_cpu_driver(1), std::vector{0});
  Engine(group, target, nullptr, {}).step();
}""")
    (tmp_path / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.25)
project(plugin CXX)
find_package(draftgraph REQUIRED)
add_library(plugin SHARED plugin.cpp)
target_link_libraries(plugin PRIVATE draftgraph::runtime draftgraph::mock_cuda)""")
    build = build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    # What is of the standard library's templates alone is left aside.
    own = r"(?:[\w -]+ (?:for|to) )?draftgraph::([\w:]+)"
    ours = {match[1] for name in exported(build / "libplugin.so") if (match := re.match(own, name))}
    text = "".join(path.read_text() for path in headers(installed).values())
    public = set(re.findall(r"DRAFTGRAPH_API (?:\S+ )??(\w+)(?:\(| [{:]| final)", text))
    public |= set(re.findall(r"^struct (\w+) \{", text, re.M))  # the plugin defines their members
    hidden = set(re.findall(r"DRAFTGRAPH_HIDDEN (\w+);", text))
    assert "Engine::step" in ours
    for name in ours - PROCESS_WIDE:
        outermost, *inner = name.split("::")
        assert outermost in public, name
        assert not hidden.intersection(inner), name


def test_a_program_and_its_shared_library_keep_one_capture_intent(installed, tmp_path):
    (tmp_path / "server.cpp").write_text("""
#include <draftgraph/rank_group.hpp>
void capture(draftgraph::Rank& rank, const draftgraph::Step& step) {
  rank.graphs().capture({"step", {1}}, rank.stream(), step);
}""")
    (tmp_path / "main.cpp").write_text("""
#include <cstdio>
#include <draftgraph/cpu_driver.hpp>
#include <draftgraph/rank_group.hpp>
using namespace draftgraph;
void capture(Rank&, const Step&);
int main() {
  RankGroup group(make_cpu_driver(1), {0});
  try {
    capture(*group.rank(0), [](Recorder& recorder) { recorder.rank().barrier(); });
  } catch (const Error& error) {
    std::puts(error.what());
  }
}""")
    (tmp_path / "CMakeLists.txt").write_text("""
cmake_minimum_required(VERSION 3.25)
project(server CXX)
find_package(draftgraph REQUIRED)
add_library(server SHARED server.cpp)
target_link_libraries(server PUBLIC draftgraph::capture)
add_executable(main main.cpp)
target_link_libraries(main PRIVATE server draftgraph::mock_cuda)""")
    build = build_project(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}")
    assert "[unsafe-call]" in run(build / "main")


def test_add_subdirectory_works_and_adds_no_tests_or_installs(tmp_path):
    (tmp_path / "main.cpp").write_text("""
#include <draftgraph/cuda_driver.hpp>
#include <draftgraph/graph_cache.hpp>
int main() { return draftgraph::cuda_device_count() + draftgraph::Buckets::up_to(8).fit(3) - 4; }
""")
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.25)
project(server CXX)
add_subdirectory("{ROOT}" draftgraph)
add_executable(server main.cpp)
target_link_libraries(server PRIVATE draftgraph::capture)""")
    build = build_project(tmp_path, tmp_path / "build", target="server")
    run(build / "server")
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()
    assert not (build / "draftgraph/tests").exists()
