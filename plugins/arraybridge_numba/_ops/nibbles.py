"""One row against 4-bit weights, at three instructions for a vector of them.

Each 32-bit lane holds eight codes. A mask picks one where it lies, so it comes out times a power
of 16. The inputs are put in the same order beforehand and given the opposite factor, along with
what the codes' offset of 8 adds up to.
"""

from collections.abc import Sequence

from .._simd import Pointer, Span, Value, Variable, shuffle, sweep
from .blocks import ProductJob
from .weights import Column

VECTORS = 9
"""Vectors kept for each step: one for each code of a lane, and the offset."""
GAIN = 16.0**3
"""The sums come out this much too large, so that no input is scaled down and underflows.

An overflow shows, and is repaired.
"""


def arrange(job: ProductJob, x: Pointer, arranged: Pointer) -> None:
    lanes = job.lanes
    for span in sweep(job.k, 8 * lanes):
        inputs, vectors = x[span], []
        own = arranged + span.start // 8 * VECTORS
        for code in range(8):
            places = (n // 4 * 32 + n % 4 * 4 + code // 2 + code % 2 * 16 for n in range(lanes))
            vectors.append(shuffle(places, inputs))
            own[Span(code * lanes, lanes)] = vectors[-1] * (GAIN / 16 ** (code % 4))
        own[Span(8 * lanes, lanes)] = sum(vectors[1:], vectors[0]) * (-8 * GAIN)


def add_step(
    job: ProductJob,
    totals: Sequence[Variable],
    arranged: Pointer,
    columns: Sequence[Column],
    step: Value,
    groups: Value | None = None,
) -> None:
    """``groups`` is the number that exist, in a step that may not be whole."""
    lanes = job.lanes
    groups = groups if lanes > 4 else None
    span = Span(step * lanes, lanes, None if groups is None else groups * 4)
    own = arranged + step * (VECTORS * lanes)
    words = [column.start.view("int32")[span] for column in columns]
    parts = [own[Span(8 * lanes, lanes)]] * len(columns)
    for code in range(8):
        x = own[Span(code * lanes, lanes)]
        for i, word in enumerate(words):
            picked = (word >> (code // 4 * 16)) & (15 << code % 4 * 4)
            parts[i] += picked.to(job.real) * x
    for total, part, column in zip(totals, parts, columns, strict=True):
        assert column.scales
        scales = column.scales[Span(step * (lanes // 4), lanes // 4, groups)].to(job.real)
        total.add(part * shuffle((n // 4 for n in range(lanes)), scales))
