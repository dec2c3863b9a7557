"""From a server's settings and its loaded target to a Drafter."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from logging import Logger
from pathlib import Path
from typing import Any

import torch

import draftgraph.torch
from draftgraph import Deadlines, Drafter, DrafterSpec, Error

MAX_REQUESTS = 1024
MAX_STEP_TOKENS = 66_560
_INSERT_ROWS = 2048  # enough for the taps' projection to be bound by arithmetic
_DRAFTER_OPTIONS = ("drafter_config", "taps")
_RANK_OPTIONS = ("spare_sms", "transport")


def refuse(features: Iterable[str]) -> None:
    if names := ", ".join(features):
        raise Error(f"draftgraph does not support {names}")


def at_revision(model: str, revision: str | None) -> str:
    return f"{model}@{revision}" if revision and not Path(model).is_dir() else model


@dataclass(frozen=True)
class Choice:
    """The drafter that an operator has asked for."""

    drafter: str
    target: str
    draft_tokens: int  # 0: as the checkpoint says
    random_weights: bool
    options: str  # a JSON object, so that a choice can be hashed

    def _options(self, names: Iterable[str]) -> dict[str, Any]:
        try:
            given = json.loads(self.options)
        except json.JSONDecodeError as error:
            raise Error(f"draftgraph's options are not JSON ({error}): {self.options!r}") from None
        known = (*_DRAFTER_OPTIONS, *_RANK_OPTIONS)
        if not isinstance(given, Mapping) or not set(given) <= set(known):
            raise Error(f"draftgraph's options are {', '.join(known)}, but it got {self.options}")
        return {name: given[name] for name in names if name in given}

    def _arguments(self) -> dict[str, Any]:
        return self._options(_DRAFTER_OPTIONS) | {
            "checkpoint": self.drafter,
            "target": self.target,
            "draft_tokens": self.draft_tokens,
            "random_weights": self.random_weights,
        }

    @cache  # noqa: B019 - a process makes one or two, and vLLM asks for this at every step
    def describe(self) -> DrafterSpec:
        return Drafter.describe(**self._arguments())

    def load(
        self,
        target: "Target",
        group: torch.distributed.ProcessGroup,
        timeout: float,
        log: Logger,
        **options: Any,
    ) -> Drafter:
        """Collective. A rank waits for a peer as long as the server's `timeout` for a step."""
        deadline = min(timeout, 86_400)
        deadlines = Deadlines(host=max(deadline, Deadlines.host), device=deadline)
        links = self._options(_RANK_OPTIONS)
        rank = draftgraph.torch.join(target.device, group, deadlines=deadlines, **links)
        drafter = Drafter(
            rank,
            dtype=target.drafter_dtype,
            max_insert_rows=_INSERT_ROWS,
            **target.lend(self.describe()),
            **self._arguments(),
            **options,
        )
        if rank.index == 0:
            spec = drafter.spec
            log.info(
                "draftgraph: %r is a %s drafter with %d drafts a round and taps %s. It holds "
                "%d MiB on each rank. Transport: %s.",
                *(self.drafter, spec.method, spec.drafts, list(spec.taps)),
                *(rank.device_bytes >> 20, drafter.transport),
            )
            for warning in drafter.warnings:
                log.warning("draftgraph: %s", warning)
        return drafter


@dataclass(frozen=True)
class Target:
    """One rank's part of a server's model."""

    model: torch.nn.Module
    device: torch.device
    dtype: torch.dtype

    @property
    def drafter_dtype(self) -> torch.dtype:
        """Drafters are trained in bf16, and overflow fp16. Only the CPU model has fp32."""
        is_exact = self.dtype == torch.float32 and self.device.type == "cpu"
        return torch.float32 if is_exact else torch.bfloat16

    def vocabulary_shard(self, spec: DrafterSpec) -> range | None:
        for table in self._tables(spec).values():
            indices = table.shard_indices
            shard = range(indices.padded_org_vocab_start_index, indices.padded_org_vocab_end_index)
            if len(shard) < spec.vocabulary:
                return shard
        return None

    def lend(self, spec: DrafterSpec) -> dict[str, Any]:
        """Drafter's arguments for the embedding and the head, if they are not quantised."""
        converted = cache(lambda weight: weight.data.to(self.drafter_dtype))  # once, if tied
        tables = {name: converted(table.weight) for name, table in self._tables(spec).items()}
        return tables | {"vocabulary_shard": self.vocabulary_shard(spec)}

    def _tables(self, spec: DrafterSpec) -> dict[str, Any]:
        arguments = {"embed_tokens": "embedding", "lm_head": "lm_head"}
        return {
            arguments[name]: module
            for path, module in self.model.named_modules(remove_duplicate=False)
            if (name := path.rpartition(".")[2]) in arguments
            and getattr(module, "org_vocab_size", None) == spec.vocabulary
            and [parameter for parameter, _ in module.named_parameters()] == ["weight"]
            and module.weight.dtype == self.dtype
            and module.weight.shape[1:] == (spec.hidden_size,)
        }
