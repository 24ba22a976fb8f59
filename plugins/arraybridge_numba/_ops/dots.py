"""A few rows against weights whose inputs are contiguous: a tile of dot products.

Each weight comes from memory once, in place. Rows that do not fit one tile take turns at a stretch
of the weights while it is in the first cache.
"""

from collections.abc import Sequence

from .._compile import Job
from .._simd import Pointer, Span, Value, Variable, fold, loop, minimum, select, sums, when
from .tiles import LINE, Block, zeros
from .weights import Column, group_size, stored_bytes


def _add_group(
    job: Job,
    tile: list[list[Variable]],
    rows: Sequence[Pointer],
    columns: Sequence[Column],
    group: Value,
) -> None:
    lanes, size = job.machine.lanes(job.real), group_size(job)
    offsets = range(0, size, lanes)
    if job.factored:
        # With one row it is cheaper to scale a group's sum than its weights.
        parts: list[Value] = []
        for offset in offsets:
            x = rows[0][Span(group * size + offset, lanes)]
            terms = [x * column.codes(group, offset) for column in columns]
            parts = [a + b for a, b in zip(terms, parts, strict=True)] if parts else terms
        for total, part, column in zip(tile[0], parts, columns, strict=True):
            total.add(part * column.scale(group))
        return
    for offset in offsets:
        _add_vector(tile, rows, columns, group, offset, Span(group * size + offset, lanes))


def _add_vector(
    tile: list[list[Variable]],
    rows: Sequence[Pointer],
    columns: Sequence[Column],
    group: Value,
    offset: Value | int,
    span: Span,
) -> None:
    weights = [column.weights(group, offset, span.count) for column in columns]
    for totals, row in zip(tile, rows, strict=True):
        x = row[span]
        for total, weight in zip(totals, weights, strict=True):
            total.add(x * weight)


def dot_products(job: Job, task: Value) -> None:
    block, lanes, size = Block.of(job, task), job.machine.lanes(job.real), group_size(job)
    height, width = job.height, job.width
    whole, step = job.k // size, stored_bytes(job, size) * width
    for first in loop(0, block.columns, width):
        indices = [block.column + minimum(first + j, block.columns - 1) for j in range(width)]
        columns = [Column(job, block.matrix, index) for index in indices]
        # The tile's columns are read side by side, which the processor does not foresee, so the
        # next ones are fetched in the order in which they lie, spread over all the turns.
        ahead, fetched = (
            (columns[0].start + job.weight_step * width).view("int8") + 2048,
            Variable(0),
        )
        for start in loop(0, job.groups, job.stretch):
            stop = minimum(start + job.stretch, whole)
            last = start + job.stretch >= job.groups
            for row in loop(0, block.rows, height):
                rows, tile = block.inputs(job, row, height), zeros(job, height, width)
                for group in loop(start, stop):
                    for line in range(0, step, LINE):
                        (ahead + fetched + line).prefetch(3)
                    fetched.add(job.pace)
                    _add_group(job, tile, rows, columns, group)
                with when(last):
                    for at in loop(whole * size, job.k, lanes):
                        span = Span(at, lanes, job.k - at)
                        _add_vector(tile, rows, columns, whole, at % size, span)
                for i, totals in enumerate(tile):
                    own = job.sums + (row + i) * job.pitch + first
                    total = sums([*totals, totals[0]][:4])
                    # The lane past a tile of three is the next tile's, which starts afresh.
                    own[Span(0, 4)] = total + select(start > 0, own[Span(0, 4)], 0)
                    if job.factored:
                        job.flag.set(job.flag | (~(abs(fold(total)) < float("inf"))).to("int64"))
    for row in loop(0, block.rows):
        block.write(job, row, job.sums + row * job.pitch)
