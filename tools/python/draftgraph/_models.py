"""Finds a model's files, on disk or on the Hugging Face hub, and its tokenizer."""

from pathlib import Path

from tokenizers import Tokenizer

from draftgraph import Error

BUNDLED_TARGET = Path(__file__).parent / "models" / "tiny-qwen3"
BUNDLED_DRAFTER = Path(__file__).parent / "models" / "tiny-dspark"

_HUB_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "model*.safetensors",
    "model.safetensors.index.json",
]


def find_model(name: str) -> Path:
    """A folder wins over a hub id of the same name."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    if name and path.exists():
        raise Error(f"{name} is a file; give the folder that holds the model's config.json")
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise Error(f"there is no folder '{name}', and it is not a hub id such as Qwen/Qwen3-4B")

    # Imported late: it is slow to load, and most runs never need it.
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))
    except Exception as error:  # the hub client also lets its HTTP library's errors through
        reason = " ".join(str(error).split())
        raise Error(
            f"there is no folder '{name}', and the hub did not give it: {reason}"
        ) from error


def load_tokenizer(folder: Path) -> Tokenizer | None:
    path = folder / "tokenizer.json"
    if not path.exists():
        return None
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # tokenizers raises no narrower type
        raise Error(f"{path} is not a valid tokenizer, or is truncated: {error}") from error
    # Settings saved from training would silently cut or pad a prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
