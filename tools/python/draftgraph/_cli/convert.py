"""draftgraph convert"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from draftgraph._cli.options import expand_home
from draftgraph._commands.convert import write_converted
from draftgraph._terminal import say


def convert(
    model: Annotated[str, Argument(metavar="DIR|HUB_ID", help="With pytorch_model.bin.")],
    output: Annotated[Path, Argument(metavar="NEW_FOLDER", callback=expand_home)],
) -> None:
    """Copy a checkpoint, with safetensors in place of its pickled weights.

    PyTorch reads them with weights_only, which admits nothing but tensors.
    """
    say(f"wrote {write_converted(model, output)} tensors to {output}")
