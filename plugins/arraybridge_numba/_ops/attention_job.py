"""What the two attention kernels share."""

from .._job import Float, Int, Job, Memory, Offsets, OptionalMemory
from .._simd import Value, fold, minimum, select


class AttentionJob(Job):
    """A head here is a key head, and its rows are the queries of all the heads that share it."""

    q: Memory
    q_rows: Offsets
    k: Memory
    k_heads: Offsets
    k_step: Int
    v: Memory
    v_heads: Offsets
    v_step: Int
    mask: OptionalMemory
    mask_rows: Offsets
    out: Memory
    out_rows: Offsets
    rows: Int
    group: Int  # query heads for each key head
    keys: Int
    width: Int
    value_width: Int
    reach: Int  # the query at position p sees the keys before p + reach
    scale: Float


def keys_seen(job: AttentionJob, row: Value) -> Value:
    """How many keys a row of a key head may see; negative counts as none."""
    return minimum(row // job.group + job.reach, job.keys)


def finite_or_nan(score: Value) -> Value:
    """Keep -inf for hidden keys: a score that overflowed to it would silently lose its weight."""
    return score * 0 + score


def reciprocal(job: AttentionJob, total: Value) -> Value:
    """What normalises a result. A query that sees nothing gets zeros."""
    return select(total.equals(0), 0.0, 1 / total).to(job.real)


def spoilt(x: Value) -> Value:
    """Return 1 if any lane is NaN or infinite, and otherwise 0."""
    return (~fold(x * 0).equals(0)).to("int64")
