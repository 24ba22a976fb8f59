"""One row against 4-bit weights, at three instructions for a vector of them.

Each 32-bit lane holds eight codes. A mask picks one where it lies, so it comes out times a power
of 16. The inputs are put in the same order beforehand and given the opposite factor, along with
what the codes' offset of 8 adds up to.
"""

from collections.abc import Sequence

from .._compile import Job
from .._simd import Pointer, Span, Value, Variable, loop, shuffle
from .weights import Column

VECTORS = 9
"""Vectors kept for each step: one for each code of a lane, and the offset."""


def arrange(job: Job, x: Pointer, steps: Value) -> None:
    lanes = job.machine.lanes(job.real)
    for step in loop(0, steps):
        inputs, vectors = x[Span(step * job.step, job.step)], []
        own = job.arranged + step * (VECTORS * lanes)
        for code in range(8):
            places = (n // 4 * 32 + n % 4 * 4 + code // 2 + code % 2 * 16 for n in range(lanes))
            vectors.append(shuffle(places, inputs))
            own[Span(code * lanes, lanes)] = vectors[-1] * 16.0 ** -(code % 4)
        own[Span(8 * lanes, lanes)] = sum(vectors[1:], vectors[0]) * -8


def add_step(job: Job, totals: Sequence[Variable], columns: Sequence[Column], step: Value) -> None:
    lanes = job.machine.lanes(job.real)
    own = job.arranged + step * (VECTORS * lanes)
    words = [column.start.view("int32")[Span(step * lanes, lanes)] for column in columns]
    parts = [own[Span(8 * lanes, lanes)]] * len(columns)
    for code in range(8):
        x = own[Span(code * lanes, lanes)]
        for i, word in enumerate(words):
            picked = (word >> (code // 4 * 16)) & (15 << code % 4 * 4)
            parts[i] += picked.to(job.real) * x
    for total, part, column in zip(totals, parts, columns, strict=True):
        scales = column.scales[Span(step * (lanes // 4), lanes // 4)].to(job.real)
        total.add(part * shuffle((n // 4 for n in range(lanes)), scales))
