"""The least that a row can take: its bytes read once, or its arithmetic, whichever is slower."""

from dataclasses import dataclass, replace

from draftgraph import _native
from draftgraph._bench.rows import Row, Workload

H100_TFLOPS = 989.0  # dense bf16, the SXM card's rated peak
_BF16_BYTES = 2


@dataclass(frozen=True)
class Work:
    values_read: float
    multiply_adds: float

    def __add__(self, other: "Work") -> "Work":
        return Work(self.values_read + other.values_read, self.multiply_adds + other.multiply_adds)

    def times(self, factor: float) -> "Work":
        return Work(self.values_read * factor, self.multiply_adds * factor)

    def floor_ms(self, bytes_per_second: float, tflops: float) -> float:
        reading = _BF16_BYTES * self.values_read / bytes_per_second
        return 1e3 * max(reading, 2 * self.multiply_adds / (tflops * 1e12))


def _product(weights: int, rows: int) -> Work:
    return Work(weights, weights * rows)


def _kv_columns(shape: _native.ModelShape) -> int:
    return 2 * shape.kv_heads * shape.head_size


def layer_weights(shape: _native.ModelShape) -> int:
    return shape.hidden * (2 * shape.heads * shape.head_size + _kv_columns(shape) + 3 * shape.mlp)


def _layer(shape: _native.ModelShape, row: Row, tokens: int, keys_seen: float) -> Work:
    query_columns = shape.heads * shape.head_size
    attention = Work(row.context * _kv_columns(shape), 2 * query_columns * tokens * keys_seen)
    return _product(layer_weights(shape), row.batch * tokens) + attention.times(row.batch)


def _select_chain(shape: _native.ModelShape, row: Row) -> Work:
    return _product(shape.vocabulary * shape.markov_rank, row.batch * shape.drafts)


def _draft_head(shape: _native.ModelShape, rows: int) -> Work:
    tokens = shape.draft_vocabulary or shape.vocabulary
    if not shape.head_rank:
        return _product(tokens * shape.hidden, rows)
    # At best, all rows shortlist the same tokens.
    return _product(
        (tokens + shape.hidden) * shape.head_rank + shape.shortlist * shape.hidden, rows
    )


def _eagle_step(shape: _native.ModelShape, row: Row) -> Work:
    """Each pass waits for the token of the one before, and L2 holds only an eighth of it. So every
    pass reads the weights."""
    inserted_columns = len(shape.taps) * shape.hidden + 2 * _kv_columns(shape)
    second_half = shape.hidden * (shape.heads * shape.head_size + _kv_columns(shape))
    one_pass = (
        _layer(shape, row, 1, row.context)
        + _product(second_half, row.batch)
        + _draft_head(shape, row.batch)
    )
    inserted = _product(shape.hidden * inserted_columns, row.batch * (shape.drafts + 1))
    return inserted + one_pass.times(shape.drafts)


def _draft_step(shape: _native.ModelShape, row: Row) -> Work:
    if shape.method == "eagle3":
        return _eagle_step(shape, row)
    inserted_columns = len(shape.taps) * shape.hidden + shape.draft_layers * _kv_columns(shape)
    block = shape.drafts + (shape.method == "dflash")
    return (
        _product(shape.hidden * inserted_columns, row.batch * (shape.drafts + 1))
        + _layer(shape, row, block, row.context + block).times(shape.draft_layers)
        + _draft_head(shape, row.batch * shape.drafts)
        + _select_chain(shape, row)
    )


def _target_pass(shape: _native.ModelShape, row: Row, logits_each: int) -> Work:
    layer = _layer(shape, row, row.tokens, row.context + (row.tokens + 1) / 2)
    head = _product(shape.vocabulary * shape.hidden, row.batch * logits_each)
    return layer.times(shape.layers) + head


def work_of(row: Row, cards: int = 1) -> Work | None:
    """Of each card, given the `cards` that a sharded step runs on. None where no floor applies."""
    shape = _native.find_shape(row.model, row.drafter)
    row = replace(row, context=row.mean_context, contexts=())
    match row.workload:
        case Workload.DRAFT | Workload.PLUGIN | Workload.PROJECTION:
            return _draft_step(shape, row).times(1 / row.shards)
        case Workload.SHARDED_DRAFT:
            return _draft_step(shape, row).times(1 / cards)
        case Workload.SELECT:
            return _select_chain(shape, row)
        case Workload.ACCEPT:  # each logit is as wide as two bf16 values
            return Work(2 * row.batch * (shape.drafts + 1) * shape.vocabulary, 0)
        case Workload.TARGET:
            return _target_pass(shape, row, row.tokens)
        case Workload.PREFILL:
            return _target_pass(shape, row, 1)
        case Workload.WHOLE_ROUND:
            verify = replace(row, tokens=shape.drafts + 1)
            return _draft_step(shape, verify) + _target_pass(shape, verify, verify.tokens)
        case Workload.HOST_OVERHEAD:
            return Work(0, 0)
        case _:
            return None
