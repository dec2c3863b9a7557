"""Which engines some rows need, how large each is, and which can be on the card together."""

from dataclasses import dataclass

from draftgraph import _native
from draftgraph._bench.floors import layer_weights
from draftgraph._bench.rows import SWEEP, Row, Workload

_BF16_BYTES = 2
_LOGIT_BYTES = 12  # the logits, their copy for sampling, and q
_WORKING_BYTES = 4 << 30  # a CUDA context, graphs and a prompt's activations
_SPARE_STEPS = 6  # that are in flight, or that vLLM makes room for ahead
_SPARE_TOKENS = 32  # for rounding up to blocks


@dataclass(frozen=True)
class Pace:
    warm_steps: int
    steps: int
    runs: int


@dataclass(frozen=True)
class Plan:
    """One engine. Its rows have one model and drafter, and are all greedy or all sampled."""

    rows: tuple[Row, ...]
    is_ours: bool
    device: int | None  # none is the CPU

    @property
    def shape(self) -> _native.ModelShape:
        return _native.find_shape(self.rows[0].model, self.rows[0].drafter)

    @property
    def has_drafter(self) -> bool:
        return self.rows[0].workload is not Workload.PREFILL

    @property
    def is_shallow(self) -> bool:
        """A sweep times only drafts, so its target has just enough layers to tap. Such a target
        starts and prefills several times sooner, in a fraction of the memory."""
        return self.rows[0].group == SWEEP

    @property
    def taps(self) -> list[int]:
        return list(range(len(self.shape.taps))) if self.is_shallow else self.shape.taps

    @property
    def target_layers(self) -> int:
        return len(self.taps) + 1 if self.is_shallow else self.shape.layers

    @property
    def width(self) -> int:
        """The tokens that a request gains in a step."""
        return self.shape.drafts + 1 if self.has_drafter else 1

    @property
    def pace(self) -> Pace:
        if self.device is None:
            return Pace(1, 2, 1)
        return Pace(3, 9, 1) if self.is_shallow else Pace(6, 32, 3)

    @property
    def step_tokens(self) -> int:
        """The most in one step. On a GPU it is vLLM's own choice for an H100."""
        return 4096 if self.device is None else 16_384

    @property
    def lead(self) -> int:
        """The tokens that a request gains up to the middle one of the timed steps. That step
        counts too, as does the one in flight when the first token is seen."""
        return self.width * (self.pace.warm_steps + self.pace.steps // 2 + 2)

    @property
    def max_batch(self) -> int:
        return max(row.batch for row in self.rows)

    @property
    def max_length(self) -> int:
        """With more to spare than in the cache, where no other request makes up for this one."""
        return max(max(self._lengths(row)) for row in self.rows) + self.width * _SPARE_STEPS

    @property
    def kv_bytes(self) -> int:
        tokens = max(sum(self._lengths(row)) for row in self.rows) + 4 * _SPARE_TOKENS
        token_values = 2 * self._layers * self.shape.kv_heads * self.shape.head_size
        return tokens * token_values * _BF16_BYTES

    @property
    def device_bytes(self) -> int:
        """An estimate."""
        shape = self.shape
        tables = (1 if shape.tied_embeddings else 2) + 2 * self.is_ours
        weights = self._layers * layer_weights(shape) + tables * shape.vocabulary * shape.hidden
        logits = self.max_batch * self.width * shape.vocabulary
        return _BF16_BYTES * weights + self.kv_bytes + _LOGIT_BYTES * logits + _WORKING_BYTES

    def prompt_lengths(self, row: Row) -> list[int]:
        """Those that grow into the row's contexts, where these are long enough. A request decodes
        while later prompts run, so the shortest, which cannot allow for that, come last."""
        lengths: list[int] = []
        later_tokens = 0
        for context in sorted(row.every_context):
            early_steps = later_tokens // self.step_tokens
            lengths.append(max(context - self.lead - self.width * early_steps, 1))
            later_tokens += lengths[-1]
        return lengths[::-1]

    @property
    def _layers(self) -> int:
        return self.target_layers + self.has_drafter * self.shape.draft_layers

    def _lengths(self, row: Row) -> list[int]:
        """The most that each request comes to hold."""
        if not self.has_drafter:
            return [row.tokens + _SPARE_TOKENS] * row.batch
        growth = self.width * (self.pace.steps // 2 + _SPARE_STEPS) + _SPARE_TOKENS
        return [max(context, self.lead) + growth for context in row.every_context]


def plan_engines(rows: list[Row], is_ours: bool, device: int | None) -> list[Plan]:
    shared: dict[object, list[Row]] = {}
    for row in rows:
        kind = (row.workload is Workload.PREFILL, row.group == SWEEP)
        shared.setdefault((row.model, row.drafter, row.is_greedy, kind), []).append(row)
    return [Plan(tuple(its_rows), is_ours, device) for its_rows in shared.values()]


def pack_waves(plans: list[Plan], free_bytes: int) -> list[list[Plan]]:
    """Each wave is one engine, or several that fit in `free_bytes` together."""
    waves: list[list[Plan]] = []
    for plan in sorted(plans, key=lambda plan: -plan.device_bytes):
        for wave in waves:
            if sum(each.device_bytes for each in (*wave, plan)) <= free_bytes:
                wave.append(plan)
                break
        else:
            waves.append([plan])
    return waves
