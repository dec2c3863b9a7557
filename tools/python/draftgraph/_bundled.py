"""The tiny pair of models that comes with the package."""

from pathlib import Path

TINY_TARGET = Path(__file__).parent / "models" / "tiny-qwen3"
TINY_DRAFTER = Path(__file__).parent / "models" / "tiny-dspark"
