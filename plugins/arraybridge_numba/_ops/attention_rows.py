"""attention one query at a time, with vectors along the keys: for decoding, and for repairs."""

import math
from contextlib import nullcontext

from .._job import Float, Int, Memory
from .._simd import (
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    exp,
    fold,
    loop,
    maximum,
    minimum,
    sums,
    sweep,
    when,
)
from .attention_job import (
    AttentionJob,
    Terms,
    finished,
    first_seen,
    keys_seen,
    reciprocal,
    spoilt,
    with_terms,
)
from .softmax import lowest
from .tiles import copy_row, zeros

KEYS_PER_ROW_BLOCK = 128  # their keys and values stay in the cache for all of a task's rows


class ByRowsJob(AttentionJob):
    careful: bool
    shrink: Float  # scales a careful run's weights, so that no sum of finite values overflows
    batch: Int  # rows in a task
    parts: Int  # tasks for each head
    query: Memory
    scores: Memory
    results: Memory
    pitch: Int  # between the rows of the results
    tops: Memory
    totals: Memory


def _score(job: ByRowsJob, k: Pointer, terms: Terms, count: Value) -> Value:
    """Score ``count`` keys against the query, and return the best score."""
    lanes = job.lanes
    top = Variable(lowest(job.real, lanes))
    for first in loop(0, count, lanes):
        keys = [k + minimum(first + j, count - 1) * job.k_step for j in range(lanes)]
        (dots,) = zeros(job, 1, lanes)
        for span in sweep(job.width, lanes):
            query = job.query[span.whole]
            for dot, key in zip(dots, keys, strict=True):
                dot.add(query * key[span])
        scores = finished(job, sums(dots) * job.scale.to(job.real))
        scores = with_terms(scores, terms[Span(first, lanes, count - first)])
        job.scores[Span(first, lanes)] = scores
        top.set(maximum(scores, top))
    return fold(top, 1, maximum)


def _attend(
    job: ByRowsJob, head: Value, row: Value, slot: Value, start: Value, count: Value
) -> None:
    """Take one block of keys into one query's running result."""
    lanes, index = job.lanes, head * job.rows + row
    terms, skips = Terms(job, index, start), job.careful and (job.mask or job.bias)
    copy_row(job, job.q + job.q_rows(index), job.query, job.width)
    k = job.k + job.k_heads(head) + start * job.k_step
    top = maximum(_score(job, k, terms, count), job.tops[slot])
    fade, total = exp(job.tops[slot] - top), Variable(constant(0, job.real, lanes))
    for first in loop(0, count, lanes):
        weights = exp(job.scores[Span(first, lanes)] - top)
        if job.careful:
            weights *= job.shrink.to(job.real)
        job.scores[Span(first, lanes)] = weights
        total.add(weights)
    job.tops[slot] = top
    job.totals[slot] = job.totals[slot] * fade.to("float64") + fold(total).to("float64")
    v, result = job.v + job.v_heads(head) + start * job.v_step, job.results + slot * job.pitch
    for span in sweep(job.value_width, lanes, min(64 // lanes, 8)):
        part = Variable(constant(0, job.real, span.lanes))
        for key in loop(0, count):
            with when(~terms[Span(key, 1)].equals(-math.inf)) if skips else nullcontext():
                part.add(job.scores[key] * (v + key * job.v_step)[span])
        own = span.whole
        result[own] = result[own] * fade + part


def attend_by_rows(job: ByRowsJob, task: Value) -> None:
    """``job.careful`` redoes the tasks that hold a row that is not finite, skipping hidden keys."""
    lanes = job.lanes
    head, first = task // job.parts, task % job.parts * job.batch
    rows = minimum(job.batch, job.rows - first)
    wanted = Variable(0 if job.careful else -1)  # a bit for each row
    if job.careful:
        for slot in loop(0, rows):
            out = job.out + job.out_rows(head * job.rows + first + slot)
            for span in sweep(job.value_width, lanes):
                wanted.set(wanted | spoilt(out[span]) << slot)
    for slot in loop(0, rows):
        job.tops[slot], job.totals[slot] = lowest(job.real), constant(0, "float64")
    for at in loop(0, rows * job.pitch, lanes):
        job.results[Span(at, lanes)] = constant(0, job.real)
    for block in loop(first_seen(job, first), keys_seen(job, first + rows - 1), KEYS_PER_ROW_BLOCK):
        for slot in loop(0, rows):
            start = maximum(first_seen(job, first + slot), block)
            count = minimum(keys_seen(job, first + slot), block + KEYS_PER_ROW_BLOCK) - start
            with when((count > 0) & ((wanted >> slot & 1) > 0)):
                _attend(job, head, first + slot, slot, start, count)
    check = Variable(constant(0, job.real, lanes))
    for slot in loop(0, rows):
        with when((wanted >> slot & 1) > 0):
            out = job.out + job.out_rows(head * job.rows + first + slot)
            factor = reciprocal(job, job.totals[slot])
            for span in sweep(job.value_width, lanes):
                result = (job.results + slot * job.pitch)[span.whole] * factor
                out[span] = result
                check.add(result * 0)
    job.flag.set(spoilt(check))
