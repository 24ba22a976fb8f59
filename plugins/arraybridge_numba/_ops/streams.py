"""A few rows against weights whose outputs are contiguous.

The weights stream by in place, a few inputs at a time, and the sums wait in the cache.
"""

from collections.abc import Sequence

from .._job import Int, Memory
from .._simd import Pointer, Span, Value, constant, loop, minimum
from .blocks import Block, ProductJob
from .tiles import copy_row, multiply

ROUND = 1024  # inputs after which the running sums are put by, so that long sums stay accurate


class StreamsJob(ProductJob):
    vectors: int  # across a register tile
    depth: Int  # rows of weights that are read side by side
    padded: Int  # rows, rounded up to whole tiles
    pitch: Int  # between the rows of the sums
    inputs: Memory
    recent: Memory  # the sums of this round
    sums: Memory


def _add_tiles(
    job: StreamsJob, block: Block, weight: Pointer, k: Value, depth: Value, spans: Sequence[Span]
) -> None:
    def read(i: Value) -> list[Value]:
        # Prefetching the next rows evicts these, where a row is a multiple of a page long.
        row = weight + i * job.weight_step
        return [row[span].to(job.real) for span in spans]

    for row in loop(0, block.rows, job.height):
        left = [job.inputs + (row + i) * ROUND + k for i in range(job.height)]
        for i, totals in enumerate(multiply(job, depth, left, read, len(spans))):
            own = job.recent + (row + i) * job.pitch
            for span, total in zip(spans, totals, strict=True):
                own[span.whole] += total


def streamed_products(job: StreamsJob, task: Value) -> None:
    block, lanes = Block.of(job, task), job.lanes
    weight = job.weight + job.weight_matrices(block.matrix) + block.column
    width, zero = job.vectors * lanes, constant(0, job.real)
    whole = block.columns - block.columns % width
    for at in loop(0, job.padded * job.pitch, lanes):
        job.recent[Span(at, lanes)] = job.sums[Span(at, lanes)] = zero
    for start in loop(0, job.k, ROUND):
        length = minimum(ROUND, job.k - start)
        for row in loop(0, job.padded):
            (x,) = block.inputs(job, row, 1)
            copy_row(job, x + start, job.inputs + row * ROUND, length)
        for k in loop(0, length, job.depth):
            rows, depth = weight + (start + k) * job.weight_step, minimum(job.depth, length - k)
            for at in loop(0, whole, width):
                spans = [Span(at + j, lanes) for j in range(0, width, lanes)]
                _add_tiles(job, block, rows, k, depth, spans)
            for at in loop(whole, block.columns, lanes):
                _add_tiles(job, block, rows, k, depth, [Span(at, lanes, block.columns - at)])
        for at in loop(0, job.padded * job.pitch, lanes):
            job.sums[Span(at, lanes)] += job.recent[Span(at, lanes)]
            job.recent[Span(at, lanes)] = zero
    for row in loop(0, block.rows):
        block.write(job, row, job.sums + row * job.pitch)
