"""Describes checkpoints, their shards and the memory that they would take."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from draftgraph import Drafter, Error, MemoryPlan, Rank, _native, _plan
from draftgraph._commands.generate import EngineSettings
from draftgraph._commands.models import Overrides, without_unsupported
from draftgraph._commands.stand_ins import any_target_of, without_fetching_weights
from draftgraph._models import ModelSource, open_foreign_target

SHARDED = ("heads", "kv_heads", "mlp", "vocabulary")


@dataclass(frozen=True)
class Model:
    name: str
    role: str  # "target" or "drafter"
    architecture: str
    tensors: int
    parameters: int
    stored_bytes: int
    stored_types: list[str]
    sizes: dict[str, int]
    shards: list[dict[str, list[int]]]  # by rank: the first and the last of each kind that it has
    method: str | None = None  # the rest are a drafter's
    taps: list[int] | None = None
    drafts: int | None = None
    taps_source: str | None = None


def describe(name: str, folder: Path, outline: _native.Outline, world_size: int) -> Model:
    spec = outline.drafter
    tensors = _native.stored_tensors(folder)
    shards = (outline.shard(rank, world_size) for rank in range(world_size))
    return Model(
        name,
        "drafter" if spec else "target",
        outline.architecture,
        len(tensors),
        sum(parameters for _, parameters, _ in tensors),
        sum(stored for _, _, stored in tensors),
        sorted({dtype for dtype, _, _ in tensors}),
        outline.sizes,
        [{kind: [s[kind][0], sum(s[kind]) - 1] for kind in SHARDED} for s in shards],
        spec.method if spec else None,
        list(spec.taps) if spec else None,
        spec.drafts if spec else None,
        spec.taps_source if spec else None,
    )


def _is_known_drafter(folder: Path) -> bool:
    with suppress(Error):
        return _native.outline(_native.open_config(folder)).drafter is not None
    return False


@dataclass(frozen=True)
class Report:
    models: list[Model]
    settings: EngineSettings
    ranks: list[MemoryPlan]
    notes: list[str]  # on what the plan assumes, and on offload that has no effect
    warnings: list[str]


@dataclass(frozen=True)
class Inspection:
    """It runs the real loading code, so it refuses what loading would."""

    settings: EngineSettings
    world_size: int
    overrides: Overrides
    scratch: Path

    def alone(self, name: str) -> Report:
        """A target or a drafter, whichever its config says."""
        config = self.overrides.drafter_config or self.overrides.target_config
        source = ModelSource(name, config, taps=self.overrides.taps)
        checkpoint = source.open(without_fetching_weights(source, self.scratch))
        if _native.outline(checkpoint, taps=list(source.taps)).drafter:
            return self.embedded(name, None)
        return self.engine(name, None)

    def engine(self, target: str, drafter: str | None) -> Report:
        verifying, drafting = self.overrides.sources(target, drafter)
        try:
            folder = without_fetching_weights(verifying, self.scratch)
            target_model = verifying.open(folder)
            outline = _native.outline(target_model)
        except Error as error:
            if drafter is None or not self._can_embed(drafter, target):
                raise
            command = shlex.join(["draftgraph", "inspect", drafter, "--target", target])
            advice = f"For a server that runs the target itself, use: {command}"
            raise Error(f"{error}. {advice}", error.code) from error
        spec = _native.Engine.describe(target_model)  # which refuses a drafter
        models = [describe(target, folder, outline, self.world_size)]
        draft_model = None
        if drafting is not None:
            folder = without_fetching_weights(drafting, self.scratch)
            draft_model = drafting.open(folder)
            if not drafting.is_lookup:
                outline = self._outline(draft_model, target_model)
                models.append(describe(str(drafter), folder, outline, self.world_size))
        settings = self._within_context(models[0])
        notes: list[str] = []
        warnings = [
            f"the target's generation config sets {', '.join(keys)}, so an engine refuses {what} "
            "unless that is turned off"
            for keys, what in ((spec.unsupported, "it"), (spec.unsupported_sampling, "to sample"))
            if keys
        ]

        def load(group: _native.RankGroup) -> _native.Engine:
            engine = settings.start(group, without_unsupported(target_model), draft_model)
            notes.extend(engine.offload_log[self.world_size :])
            warnings.extend(engine.warnings)
            return engine

        return Report(models, settings, _plan.plan_group(load, self.world_size), notes, warnings)

    def embedded(self, name: str, target: str | None) -> Report:
        """A drafter as a server would embed it, beside a target of any architecture."""
        if others := sorted(set(self.settings.memory.offload) - {"embeddings"}):
            raise Error(
                f"--offload {others[0]} is the engine's; inspect the target, with --drafter"
            )
        if self.settings.host_kv_tokens:
            raise Error("--host-kv-tokens is the engine's; inspect the target, with --drafter")
        source, target_config = self.overrides.drafter(name), self.overrides.target_config
        folder = without_fetching_weights(source, self.scratch)
        target_folder = None
        if target is not None:
            foreign = ModelSource(target, is_foreign=True)
            target_folder = without_fetching_weights(foreign, self.scratch)
            if _is_known_drafter(target_folder):
                raise Error(f"{target} is a drafter, so it cannot be the --target")
        outline = self._outline(
            source.open(folder), open_foreign_target(target_folder, target_config)
        )
        model = describe(name, folder, outline, self.world_size)
        notes = []
        if outline.borrows_embedding or outline.borrows_head:
            notes.append("with a copy of what it takes from its target, which lending saves")
        if target_folder is None and outline.drafter and outline.drafter.hidden_size:
            target_folder = any_target_of(outline.drafter, self.scratch)
        settings = self._within_context(model)
        warnings: dict[str, None] = {}

        def load(rank: Rank) -> Drafter:
            drafter = Drafter(
                rank,
                folder,
                target=target_folder,
                taps=settings.taps or None,
                drafter_config=source.config,
                target_config=target_config,
                dtype=settings.dtype.name,
                slots=settings.max_batch,
                max_context=settings.max_context,
                kv_tokens=settings.kv_tokens,
                draft_tokens=settings.draft_tokens,
                embedding_offload=bool(settings.memory.offload),
            )
            warnings.update(dict.fromkeys(drafter.warnings))
            return drafter

        ranks = _plan.plan_memory(load, self.world_size)
        return Report([model], settings, ranks, notes, list(warnings))

    def _can_embed(self, drafter: str, target: str) -> bool:
        with suppress(Error):
            return bool(self.embedded(drafter, target))
        return False

    def _outline(
        self, drafter: _native.Checkpoint, target: _native.Checkpoint | None
    ) -> _native.Outline:
        depth, taps = self.settings.draft_tokens, list(self.settings.taps)
        return _native.outline(drafter, True, target, depth, taps)

    def _within_context(self, model: Model) -> EngineSettings:
        context = min(self.settings.max_context, model.sizes["max_positions"])
        return replace(self.settings, max_context=context)
