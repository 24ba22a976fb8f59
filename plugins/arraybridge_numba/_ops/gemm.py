"""Many rows: a block of weights is widened and packed into panels that stay in the second cache.

Only that block ever exists in full precision, whatever the weights are stored as.
"""

from .._job import Int, Memory
from .._simd import Span, Value, Variable, loop, minimum, select, sweep, transpose, when
from .blocks import Block, ProductJob
from .tiles import LINE, copy_row, multiply, panel_reader
from .weights import Column, stored_bytes


class GemmJob(ProductJob):
    vectors: int  # across a register tile
    by_column: bool  # whether the weights of one output are contiguous
    depth: Int  # inputs in a block of weights
    pace: Int  # runs of the next block that are prefetched before each tile
    panels: Memory
    inputs: Memory  # a tile's rows of x, if they need widening
    sums: Memory
    pitch: Int  # between the rows of the sums


def _place(job: GemmJob, column: Value, k: Value | int) -> Span:
    """Where the vector of weights that starts at ``column`` lies, for input ``k``."""
    lanes = job.lanes
    width = job.vectors * lanes
    return Span((column // width * job.depth + k) * width + column % width, lanes)


def _pack_columns(job: GemmJob, block: Block, start: Value, depth: Value, padded: Value) -> None:
    lanes = job.lanes
    for first in loop(0, padded, lanes):
        indices = [block.column + minimum(first + j, block.columns - 1) for j in range(lanes)]
        columns = [Column(job, block.matrix, index) for index in indices]
        for span in sweep(depth, lanes):
            k, size = start + span.start, columns[0].group
            square = [column.weights(k // size, k % size, span.count) for column in columns]
            for i, vector in enumerate(transpose(square)):
                job.panels[_place(job, first, span.start + i)] = vector


def _pack_rows(job: GemmJob, block: Block, start: Value, depth: Value, padded: Value) -> None:
    lanes = job.lanes
    width = job.vectors * lanes
    weight = job.weight + job.weight_matrices(block.matrix) + block.column
    whole = block.columns - block.columns % width
    for k in loop(0, depth):
        row = weight + (start + k) * job.weight_step
        for first in loop(0, whole, width):
            panel = job.panels + first * job.depth + k * width
            for j in range(0, width, lanes):
                panel[Span(j, lanes)] = row[Span(first + j, lanes)]
        for at in loop(whole, padded, lanes):
            job.panels[_place(job, at, k)] = row[Span(at, lanes, block.columns - at)]


class _Fetcher:
    """Brings in the next block of weights, a little before each tile."""

    def __init__(self, job: GemmJob, block: Block, start: Value) -> None:
        more = start + job.depth < job.k
        k = select(more, start + job.depth, 0)
        column = block.column + select(more, 0, job.task_columns)
        weight = job.weight + job.weight_matrices(block.matrix)
        if job.by_column:
            self.start = (weight + column * job.weight_step).view("int8") + stored_bytes(job, k)
            self.runs, self.length = job.task_columns, stored_bytes(job, job.depth)
        else:
            self.start = (weight + k * job.weight_step + column).view("int8")
            self.runs, self.length = job.depth, stored_bytes(job, job.task_columns)
        self.step, self.pace, self.run = job.weight_step * weight.itemsize, job.pace, Variable(0)

    def advance(self) -> None:
        for run in loop(self.run.get(), minimum(self.run + self.pace, self.runs)):
            for at in loop(0, self.length + LINE - 1, LINE):
                (self.start + run * self.step + at).prefetch(2)
        self.run.add(self.pace)


def packed_products(job: GemmJob, task: Value) -> None:
    block, lanes = Block.of(job, task), job.lanes
    width = job.vectors * lanes
    padded = (block.columns + (width - 1)) // width * width
    for start in loop(0, job.k, job.depth):
        depth = minimum(job.depth, job.k - start)
        (_pack_columns if job.by_column else _pack_rows)(job, block, start, depth, padded)
        fetcher = _Fetcher(job, block, start)
        for row in loop(0, block.rows, job.height):
            left = [x + start for x in block.inputs(job, row, job.height)]
            if job.x.dtype != job.real:
                for i, x in enumerate(left):
                    left[i] = job.inputs + i * job.depth
                    copy_row(job, x, left[i], depth)
            # With one block of inputs, no sum has to outlast its tile.
            sums = job.sums + select(job.depth < job.k, row, 0) * job.pitch
            for first in loop(0, padded, width):
                fetcher.advance()
                read = panel_reader(job, job.panels + first * job.depth, job.vectors)
                tile = multiply(job, depth, left, read, job.vectors)
                places = [
                    (Span(i * job.pitch + first + j * lanes, lanes), total)
                    for i, totals in enumerate(tile)
                    for j, total in enumerate(totals)
                ]
                with when(start > 0):
                    for span, total in places:
                        total.add(sums[span])
                for span, total in places:
                    sums[span] = total
            with when(start + depth >= job.k):
                for line in loop(0, minimum(job.height, block.rows - row)):
                    block.write(job, row + line, sums + line * job.pitch)
