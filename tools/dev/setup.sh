# Sourced by tools/run and tools/test: installs what is missing and builds. It prints to stderr only,
# and nothing when all is up to date.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${DRAFTGRAPH_BUILD_DIR:-$root/build}
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}

# Without these, ccache would pass over every file that uses the tests' precompiled header.
export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS:-pch_defines,time_macros}
export CCACHE_DEPEND=${CCACHE_DEPEND:-true}  # so that a miss does not preprocess the file twice

has_command() { command -v "$1" >/dev/null; }
has_header() { echo "#if !__has_include(<$1>)
#error
#endif" | "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1; }

# need PACKAGE CHECK...: notes a Debian or Ubuntu package for install_needed if its check fails.
needed=()
need() { "${@:2}" || needed+=("$1"); }

install_needed() {
  [ ${#needed[@]} -gt 0 ] || return 0
  if ! has_command apt-get; then
    echo "error: install your system's equivalents of: ${needed[*]}" >&2
    exit 1
  fi
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2 || true  # the lists at hand may still do
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends "${needed[@]}" >&2
  needed=()
}

has_python_module() { python3 -c "import $1" 2>/dev/null; }
has_python_headers() {
  python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

install_build_tools() {
  need g++ has_command "${CXX:-c++}"
  need cmake has_command cmake
  need ninja-build has_command ninja
  need python3-dev has_python_headers
  need libeigen3-dev has_header eigen3/Eigen/Core
  need nlohmann-json3-dev has_header nlohmann/json.hpp
  install_needed
}

# choose_python EXTRA...: sets $python to one with the project's packages and those extras. That is
# python3 itself if it has them all, as it must offline, and otherwise the one in .venv.
choose_python() {
  local missing
  python=$root/.venv/bin/python
  if [ ! -x "$root/.venv/bin/pip" ]; then
    missing=$(python3 "$root/tools/dev/requirements.py" "$@")
    if [ -z "$missing" ]; then
      python=$(python3 -c 'import sys; print(sys.executable)')
      return
    fi
    need python3-venv has_python_module ensurepip
    install_needed
    python3 -m venv "$root/.venv" >&2
  fi
  missing=$("$python" "$root/tools/dev/requirements.py" "$@")
  # shellcheck disable=SC2086
  [ -z "$missing" ] || "$python" -m pip install --quiet $missing >&2
}

# Holds the build folder for this process, so that runs side by side take turns to prepare it.
lock_build() {
  mkdir -p "$build"
  exec 9>"$build/.lock"
  flock 9
}
unlock_build() { exec 9>&-; }

configure() {
  local launcher
  launcher=$(command -v ccache || true)
  cmake -S "$root" -B "$build" -G Ninja -DDRAFTGRAPH_PYTHON=ON -DPython_EXECUTABLE="$python" \
    -DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER="$launcher" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@" >&2
}

build_targets() { cmake --build "$build" --parallel "$(nproc)" "$@" | sed -u '/^ninja: no work to do/d; /Re-checking globbed/d' >&2; }
