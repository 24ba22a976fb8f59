"""Many rows: a block of weights is widened and packed into panels that stay in the second cache.

Only that block ever exists in full precision, whatever the weights are stored as.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._job import Int, Memory, OptionalMemory
from .._simd import Pointer, Span, Value, Variable, loop, minimum, select, sweep, transpose, when
from .blocks import Block, ProductJob
from .tiles import LINE, copy_row, multiply, panel_reader
from .weights import Column, stored_bytes


class GemmJob(ProductJob):
    vectors: int  # across a register tile
    by_column: bool  # whether the weights of one output are contiguous
    depth: Int  # inputs in a block of weights
    packed: OptionalMemory  # all the blocks, if they were packed beforehand
    packed_columns: Int
    lines: int  # of those, the cache lines that are prefetched at each input
    pace: Int  # and the bytes to move on by; or else the runs that are prefetched before each tile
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


def pack_whole(weight: NDArray[np.generic], packed: NDArray[np.generic]) -> None:
    """Lay all the weights out as (blocks of inputs, panels, inputs of a block, columns)."""
    _, panels, depth, width = packed.shape
    weight = weight.reshape(weight.shape[-2:])
    for block, panel in np.ndindex(len(packed), panels):
        part = weight[block * depth : (block + 1) * depth, panel * width : (panel + 1) * width]
        packed[block, panel, : len(part), : part.shape[1]] = part


def _next_block(job: GemmJob, block: Block, start: Value) -> tuple[Value, Value]:
    """The first input and column of the weights that this thread is likely to need next."""
    more = start + job.depth < job.k
    return select(more, start + job.depth, 0), block.column + select(more, 0, job.task_columns)


class _PackedBefore:
    """A block that is ready. Reading it brings in the next."""

    def __init__(self, job: GemmJob, packed: Pointer, block: Block, start: Value) -> None:
        self.job, self.fetched = job, Variable(0)
        self.panels, self.next = (
            packed + k * job.packed_columns + column * job.depth
            for k, column in ((start, block.column), _next_block(job, block, start))
        )

    def reader(self, first: Value) -> Callable[[Value], list[Value]]:
        job = self.job
        vectors = panel_reader(job, self.panels + first * job.depth, job.vectors)

        def read(k: Value) -> list[Value]:
            for line in range(job.lines):
                (self.next.view("int8") + self.fetched + line * LINE).prefetch(2)
            self.fetched.add(job.pace)
            return [vector.to(job.real) for vector in vectors(k)]

        return read


class _PackedNow:
    """A block that a task packs for itself. The next is brought in a little before each tile."""

    def __init__(self, job: GemmJob, block: Block, start: Value, padded: Value) -> None:
        pack = _pack_columns if job.by_column else _pack_rows
        pack(job, block, start, minimum(job.depth, job.k - start), padded)
        self.job, (k, column) = job, _next_block(job, block, start)
        weight = job.weight + job.weight_matrices(block.matrix)
        if job.by_column:
            self.start = (weight + column * job.weight_step).view("int8") + stored_bytes(job, k)
            self.runs, self.length = job.task_columns, stored_bytes(job, job.depth)
        else:
            self.start = (weight + k * job.weight_step + column).view("int8")
            self.runs, self.length = job.depth, stored_bytes(job, job.task_columns)
        self.step, self.pace, self.run = job.weight_step * weight.itemsize, job.pace, Variable(0)

    def reader(self, first: Value) -> Callable[[Value], list[Value]]:
        for run in loop(self.run.get(), minimum(self.run + self.pace, self.runs)):
            for at in loop(0, self.length + LINE - 1, LINE):
                (self.start + run * self.step + at).prefetch(2)
        self.run.add(self.pace)
        return panel_reader(self.job, self.job.panels + first * self.job.depth, self.job.vectors)


def packed_products(job: GemmJob, task: Value) -> None:
    block, lanes = Block.of(job, task), job.lanes
    width = job.vectors * lanes
    padded = (block.columns + (width - 1)) // width * width
    for start in loop(0, job.k, job.depth):
        depth = minimum(job.depth, job.k - start)
        weights = (
            _PackedBefore(job, job.packed, block, start)
            if job.packed
            else _PackedNow(job, block, start, padded)
        )
        for row in loop(0, block.rows, job.height):
            left = [x + start for x in block.inputs(job, row, job.height)]
            if job.x.dtype != job.real:
                for i, x in enumerate(left):
                    left[i] = job.inputs + i * job.depth
                    copy_row(job, x, left[i], depth)
            # With one block of inputs, no sum has to outlast its tile.
            sums = job.sums + select(job.depth < job.k, row, 0) * job.pitch
            for first in loop(0, padded, width):
                tile = multiply(job, depth, left, weights.reader(first), job.vectors)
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
