"""attention for many queries, with vectors along the queries.

Each lane follows one query, so the softmax needs no sum across lanes, and neither keys nor values
are transposed. A panel is the queries of one register tile; a task's panels share each key block.
"""

import math

from .._job import Int, Memory
from .._simd import (
    Span,
    Value,
    Variable,
    constant,
    exp,
    fold,
    iota,
    loop,
    maximum,
    minimum,
    select,
    sweep,
    transpose,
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
from .tiles import copy_row, multiply, panel_reader

KEYS_PER_TILE_BLOCK = 96  # a multiple of every tile's height, whose scores fit the first cache


class ByTilesJob(AttentionJob):
    vectors: int  # across a register tile, and so in a panel
    height: int  # keys in a register tile
    batch: Int  # rows in a task
    parts: Int  # tasks for each head
    key_block: Memory
    key_pitch: Int
    value_block: Memory
    value_pitch: Int
    queries: Memory
    results: Memory
    scores: Memory
    terms: Memory  # of the mask and the bias, laid out like the scores
    tops: Memory
    totals: Memory


class _Panel:
    """The state of some neighbouring rows of one key head."""

    def __init__(self, job: ByTilesJob, head: Value, first: Value, slot: Value) -> None:
        self.job, self.head, self.row = job, head, first + slot
        self.lanes = job.lanes
        self.size = job.vectors * self.lanes
        self.queries = job.queries + slot * job.key_pitch
        self.results = job.results + slot * job.value_pitch
        self.tops, self.totals = job.tops + slot, job.totals + slot

    def _index(self, i: Value | int) -> Value:
        """Past the head's last row, that row repeats."""
        return self.head * self.job.rows + minimum(self.row + i, self.job.rows - 1)

    def _at(self, line: Value | int, vector: Value | int) -> Span:
        return Span(line * self.size + vector * self.lanes, self.lanes)

    def start(self) -> None:
        job = self.job
        for j in loop(0, job.vectors):
            rows = [job.q + job.q_rows(self._index(j * self.lanes + i)) for i in range(self.lanes)]
            for span in sweep(job.width, self.lanes):
                for i, vector in enumerate(transpose([row[span] for row in rows])):
                    self.queries[self._at(span.start + i, j)] = vector * job.scale.to(job.real)
            own = Span(j * self.lanes, self.lanes)
            self.tops[own], self.totals[own] = lowest(job.real), constant(0, "float64")
        for at in loop(0, (job.value_width + job.height) * self.size, self.lanes):
            self.results[Span(at, self.lanes)] = constant(0, job.real)

    def read_terms(self, start: Value, count: Value) -> Value:
        """Turn this block of the terms to lie like the scores, and say whether it shows a key."""
        job, shows = self.job, Variable(constant(0, self.job.real, self.lanes))
        if not (job.mask or job.bias):
            return count > 0
        for j in loop(0, job.vectors):
            rows = [Terms(job, self._index(j * self.lanes + i), start) for i in range(self.lanes)]
            for span in sweep(count, self.lanes):
                for i, vector in enumerate(transpose([row[span] for row in rows])):
                    job.terms[self._at(span.start + i, j)] = vector
                    shows.set(select(vector.equals(-math.inf), shows, 1))
        return fold(shows) > 0

    def _score(self, start: Value, count: Value, skipped: Value) -> None:
        job = self.job
        read = panel_reader(job, self.queries, job.vectors)
        for key in loop(0, count, job.height):
            keys = [job.key_block + (skipped + key + i) * job.key_pitch for i in range(job.height)]
            for i, scores in enumerate(multiply(job, job.width, keys, read, job.vectors)):
                for j, score in enumerate(scores):
                    job.scores[self._at(key + i, j)] = score if job.capped else finished(job, score)
        if job.capped:  # in a loop of its own, where there are registers for it
            for place in loop(0, count * self.size, self.lanes):
                at = Span(place, self.lanes)
                job.scores[at] = finished(job, job.scores[at])
        # Only the keys that the panel's first or last row cannot see need a test.
        last = minimum(job.rows - 1 - self.row, self.size - 1)
        too_new = maximum(keys_seen(job, self.row) - start, 0), count
        too_old = constant(0), minimum(first_seen(job, self.row + last) - start, count)
        for old, tested in enumerate((too_new, too_old)):
            for key in loop(*tested):
                position = start + key - job.reach + 1 + (job.window if old else 0)
                edge = (position * job.group - self.row).to("int32")
                for j in range(job.vectors):
                    row = minimum(iota(self.lanes) + j * self.lanes, last.to("int32"))
                    at = self._at(key, j)
                    job.scores[at] = select(
                        row < edge if old else row >= edge, job.scores[at], -math.inf
                    )

    def _weigh(self, count: Value) -> list[Value]:
        """Turn scores into weights, and return the factor by which earlier sums shrink."""
        job = self.job
        own = [Span(j * self.lanes, self.lanes) for j in range(job.vectors)]
        tops = [Variable(self.tops[span]) for span in own]
        for key in loop(0, count):
            for j, top in enumerate(tops):
                at = self._at(key, j)
                score = job.scores[at]
                if job.mask or job.bias:
                    job.scores[at] = score = with_terms(score, job.terms[at])
                top.set(maximum(score, top))
        totals = [Variable(constant(0, job.real, self.lanes)) for _ in own]
        for key in loop(0, count):
            for j, (top, total) in enumerate(zip(tops, totals, strict=True)):
                job.scores[self._at(key, j)] = weight = exp(job.scores[self._at(key, j)] - top)
                total.add(weight)
        fades = [exp(self.tops[span] - top) for span, top in zip(own, tops, strict=True)]
        for span, top, total, fade in zip(own, tops, totals, fades, strict=True):
            self.tops[span] = top
            self.totals[span] = self.totals[span] * fade.to("float64") + total.to("float64")
        return fades

    def attend(self, start: Value, count: Value, skipped: Value) -> None:
        """Take in ``count`` keys, which follow ``skipped`` others in the block."""
        job = self.job
        self._score(start, count, skipped)
        fades, read = self._weigh(count), panel_reader(job, job.scores, job.vectors)
        for column in loop(0, job.value_width, job.height):
            values = [
                job.value_block + skipped * job.value_pitch + column + i for i in range(job.height)
            ]
            tile = multiply(job, count, values, read, job.vectors, job.value_pitch)
            for i, parts in enumerate(tile):
                for j, (part, fade) in enumerate(zip(parts, fades, strict=True)):
                    at = self._at(column + i, j)
                    self.results[at] = self.results[at] * fade + part

    def finish(self) -> None:
        job, lanes = self.job, self.lanes
        check = Variable(constant(0, job.real, lanes))
        for j in loop(0, job.vectors):
            factor = reciprocal(job, self.totals[Span(j * lanes, lanes)])
            # The last row's repeats see the keys that it sees, so they write the same values.
            rows = [job.out + job.out_rows(self._index(j * lanes + i)) for i in range(lanes)]
            for span in sweep(job.value_width, lanes):
                square = [self.results[self._at(span.start + i, j)] * factor for i in range(lanes)]
                for row, vector in zip(rows, transpose(square), strict=True):
                    row[span] = vector
                    check.add(span.keep(vector) * 0)
        job.flag.set(job.flag | spoilt(check))


def attend_by_tiles(job: ByTilesJob, task: Value) -> None:
    size = job.vectors * job.lanes
    # Late rows see the most keys, so they go first and the cheap tasks fill the gaps.
    head, first = task // job.parts, (job.parts - 1 - task % job.parts) * job.batch
    rows = minimum(job.batch, job.rows - first)
    for slot in loop(0, rows, size):
        _Panel(job, head, first, slot).start()
    keys = keys_seen(job, first + rows - 1)
    k, v = job.k + job.k_heads(head), job.v + job.v_heads(head)
    for start in loop(first_seen(job, first), keys, KEYS_PER_TILE_BLOCK):
        for key in loop(start, minimum(start + KEYS_PER_TILE_BLOCK, keys)):
            at = key - start
            copy_row(job, k + key * job.k_step, job.key_block + at * job.key_pitch, job.width)
            value = job.value_block + at * job.value_pitch
            copy_row(job, v + key * job.v_step, value, job.value_width)
        for slot in loop(0, rows, size):
            panel = _Panel(job, head, first, slot)
            seen = minimum(keys_seen(job, panel.row + (size - 1)), keys)
            begin = maximum(first_seen(job, panel.row), start)
            count = minimum(seen, start + KEYS_PER_TILE_BLOCK) - begin
            with when(count > 0), when(panel.read_terms(begin, count)):
                panel.attend(begin, count, begin - start)
    for slot in loop(0, rows, size):
        _Panel(job, head, first, slot).finish()
