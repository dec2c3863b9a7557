"""Builds and runs programs outside the project."""

import os
import subprocess


def run(*command, device="cpu", cwd=None, timeout=600):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | hidden,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_project(source, folder, *options, target="all"):
    run("cmake", "-S", source, "-B", folder, "-GNinja", *options)
    run("cmake", "--build", folder, "--target", target)
    return folder


def exported(library):
    """Its symbols, demangled."""
    lines = run("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
    return {line.split(maxsplit=2)[2] for line in lines}
