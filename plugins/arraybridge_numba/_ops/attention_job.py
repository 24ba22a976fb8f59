"""What the two attention kernels share."""

import math

from .._job import Float, Int, Job, Memory, Offsets, OptionalMemory
from .._simd import Machine, Pointer, Span, Value, constant, fold, maximum, minimum, select
from .._simd.elementary import tanh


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
    bias: OptionalMemory
    bias_rows: Offsets
    out: Memory
    out_rows: Offsets
    rows: Int
    group: Int  # query heads for each key head
    capacity: Int  # keys in memory
    stop: OptionalMemory  # how many of them are in use, if not all
    width: Int
    value_width: Int
    unseen: Int  # the last keys, which the first query does not see
    window: Int
    scale: Float
    capped: bool
    softcap: Float

    def enter(self, machine: Machine) -> None:
        super().enter(machine)
        self.keys = self.capacity
        if self.stop:
            self.keys = minimum(maximum(self.stop.number(0, "int64"), 0), self.capacity)
        self.reach = self.keys - self.unseen
        """The query at position p sees the keys before p + reach."""


class Terms:
    """What the mask and the bias add to one row's scores. Minus infinity hides a key."""

    def __init__(self, job: AttentionJob, index: Value, start: Value) -> None:
        self.real = job.real
        self.mask: Pointer | None = job.mask and job.mask + job.mask_rows(index) + start
        self.bias: Pointer | None = job.bias and job.bias + job.bias_rows(index) + start

    def __getitem__(self, span: Span) -> Value:
        terms = self.bias.number(span, self.real) if self.bias else constant(0, self.real)
        if self.mask:
            return select(self.mask[span], terms, -math.inf)
        return span.keep(terms, -math.inf)


def with_terms(scores: Value, terms: Value) -> Value:
    return select(terms.equals(-math.inf), -math.inf, scores + terms)


def first_seen(job: AttentionJob, row: Value) -> Value:
    """The first key in the window of a row of a key head."""
    return maximum(row // job.group + job.reach - job.window, 0)


def keys_seen(job: AttentionJob, row: Value) -> Value:
    """How many keys a row of a key head may see; negative counts as none."""
    return minimum(row // job.group + job.reach, job.keys)


def finished(job: AttentionJob, score: Value) -> Value:
    """Apply the soft cap. An overflow becomes NaN, or it would pass for a hidden key or the cap."""
    score = score * 0 + score
    if not job.capped:
        return score
    return tanh(score * (1 / job.softcap).to(job.real)) * job.softcap.to(job.real)


def reciprocal(job: AttentionJob, total: Value) -> Value:
    """What normalises a result. A query that sees nothing gets zeros."""
    return select(total.equals(0), 0.0, 1 / total).to(job.real)


def spoilt(x: Value) -> Value:
    """Return 1 if any lane is NaN or infinite, and otherwise 0."""
    return (~fold(x * 0).equals(0)).to("int64")
