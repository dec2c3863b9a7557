"""Opens a model that is named by its folder or by its hub id."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from draftgraph import _native
from draftgraph._arguments import Folder, folder, int32
from draftgraph._error import Error
from draftgraph._hub import HubModel

LOOKUP = "ngram"

ConfigOverride = Mapping[str, object]


def locate(name: Folder) -> Path | HubModel:
    """A folder wins over a hub id of the same name, and a path object is never a hub id."""
    path = Path(text := folder("a model", name))
    if text and path.is_dir():
        return path.absolute() if path == Path(LOOKUP) else path
    if text and path.exists():
        raise Error(f"{name} is a file; give the folder that holds the model's config.json")
    if isinstance(name, os.PathLike):
        raise Error(f"{text} is not a folder")
    return HubModel(name)


def _as_json(config: ConfigOverride) -> str:
    try:
        return json.dumps({**config}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"a config override must be a mapping of JSON values: {error}") from error


def overridden(model: _native.Checkpoint, config: ConfigOverride | None) -> _native.Checkpoint:
    return model if config is None else _native.override_config(model, _as_json(config))


def with_generation_config(
    target: _native.Checkpoint, config: ConfigOverride | None
) -> _native.Checkpoint:
    return (
        target if config is None else _native.override_generation_config(target, _as_json(config))
    )


def tap_list(taps: Iterable[int] | None) -> list[int]:
    if taps is None:
        return []
    layers = [int32("a tap", tap) for tap in taps] if isinstance(taps, Iterable) else []
    if not layers:
        raise Error(f"taps must be a sequence of one or more layers, not {taps!r}")
    return layers


@dataclass(frozen=True)
class ModelSource:
    name: Folder
    config: ConfigOverride | None = None
    is_drafter: bool = False
    taps: Iterable[int] = ()
    is_foreign: bool = False  # a target that a server runs, and so may be of any architecture
    random_weights: bool = False  # so only its settings are read

    @property
    def is_lookup(self) -> bool:
        return self.is_drafter and folder("a model", self.name) == LOOKUP

    def fetch_settings(self, hub: HubModel) -> Path:
        """Refuses a model that cannot run, so that its weights need not be fetched."""
        cached = hub.fetch_settings()
        if not self.is_foreign:
            stored = _native.config_only(hub.name, (cached / "config.json").read_bytes())
            _native.outline(overridden(stored, self.config), self.is_drafter, taps=list(self.taps))
        return cached

    def find(self, *, show_progress: bool = False) -> Path:
        """Its folder, which for a hub id is in the hub's cache."""
        place = Path(LOOKUP) if self.is_lookup else locate(self.name)
        if isinstance(place, Path):
            return place
        settings = self.fetch_settings(place)
        return settings if self.random_weights else place.fetch_weights(show_progress=show_progress)

    def open(self, found: Path | None = None) -> _native.Checkpoint:
        if self.is_lookup and self.config is not None:
            raise Error("prompt lookup has no config to override")
        if self.random_weights and not self.is_lookup:
            settings = overridden(_native.open_config(found or self.find()), self.config)
            return _native.with_random_weights(settings)
        opener = _native.open_drafter if self.is_lookup else _native.open_checkpoint
        return overridden(opener(found or self.find()), self.config)


def open_foreign_target(
    name: Folder | None, config: ConfigOverride | None, *, with_weights: bool = False
) -> _native.Checkpoint | None:
    """Without `with_weights`, only the settings of a hub id are fetched."""
    if name is None:
        if config is not None:
            raise Error("target_config needs a target")
        return None
    place = locate(name)
    if isinstance(place, HubModel):
        settings = place.fetch_settings()
        place = place.fetch_weights(show_progress=False) if with_weights else settings
    return overridden(_native.open_config(place), config)
