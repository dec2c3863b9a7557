"""Rewrites a checkpoint's pickled weights as safetensors."""

import json
import shutil
from pathlib import Path
from typing import Any

from draftgraph import Error
from draftgraph._commands.model_files import find_pickled, is_present
from draftgraph._commands.new_folder import expect_free, new_checkpoint


def _pickles_in(folder: Path) -> list[Path]:
    single, index = folder / "pytorch_model.bin", folder / "pytorch_model.bin.index.json"
    if is_present(single):
        return [single]
    if not is_present(index):
        raise Error(f"{folder} has no {single.name} or {index.name}")
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        if outside := [name for name in names if Path(name).parent != Path()]:
            raise Error(f"{index} must name files in the same folder, and not '{outside[0]}'")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Error(f"{index} is not an index of weights: {error}") from error
    return [folder / name for name in sorted(names)]


def _read_tensors(file: Path) -> dict[str, Any]:
    import torch

    try:
        stored = torch.load(file, map_location="cpu", weights_only=True)
        # Copies, since the format refuses tensors that share memory, as tied ones do.
        return {
            name: tensor.clone(memory_format=torch.contiguous_format)
            for name, tensor in stored.items()
        }
    except Exception as error:  # a damaged pickle can raise anything
        reason = type(error).__name__
        raise Error(f"{file} is missing, damaged, or holds more than tensors ({reason})") from error


def write_converted(model: str, output: Path) -> int:
    """Returns the number of tensors."""
    try:
        from safetensors import SafetensorError
        from safetensors.torch import save_file
    except ImportError as error:
        raise Error("convert needs more packages: pip install torch safetensors numpy") from error
    expect_free(output)
    folder = find_pickled(model)
    if not is_present(folder / "config.json"):
        raise Error(f"{folder} has no config.json")
    tensors: dict[str, Any] = {}
    for file in _pickles_in(folder):
        tensors |= _read_tensors(file)
    with new_checkpoint(output, folder) as staging:
        shutil.copyfile(folder / "config.json", staging / "config.json")
        try:
            save_file(tensors, staging / "model.safetensors", {"format": "pt"})
        except SafetensorError as error:
            raise Error(f"cannot write {output}: {error}") from error
        shutil.copymode(staging / "config.json", staging / "model.safetensors")  # not only ours
    return len(tensors)
