"""A few rows against weights whose inputs are contiguous: a tile of dot products.

Each weight comes from memory once, in place. Memory serves several distant streams much faster
than one, so the outputs are cut into as many bands as a tile is wide, and a tile takes one from
each. Rows that do not fit one tile take turns at a stretch of weights while it is in the cache.
"""

import math
from collections.abc import Sequence
from typing import Literal

from .._job import Int, Memory
from .._simd import Pointer, Span, Value, Variable, fold, loop, minimum, select, spread, sums, when
from . import nibbles
from .blocks import Block, ProductJob
from .tiles import LINE, zeros
from .weights import Column, stored_bytes

Tile = list[list[Variable]]
Method = Literal["plain", "factored", "nibbles"]
"""Codes are scaled one by one, or their sums are, or those of `nibbles` are."""

# Bytes ahead in each stream, which cover the latency of memory: without AVX-512, and with it.
_PREFETCH = 512, 2048


class DotsJob(ProductJob):
    method: Method
    width: int  # columns in a tile, and so the number of bands
    turns: bool  # whether the rows need more than one tile
    step: int  # inputs that the innermost loop takes at once
    steps: Int
    stretch: Int  # steps for which a tile's sums stay in registers
    ahead: Int  # with turns, the bytes of a stretch: prefetching starts at the next one
    pace: Int  # and moves on by this many bytes at each step
    sums: Memory
    pitch: Int  # between the rows of the sums
    arranged: Memory  # the inputs as `nibbles` wants them


def _add_vector(
    tile: Tile, rows: Sequence[Pointer], columns: Sequence[Column], group: Value, span: Span
) -> None:
    """Take in one vector of inputs. The span starts from the group's first input."""
    weights = [column.weights(group, span.start, span.count) for column in columns]
    for totals, row in zip(tile, rows, strict=True):
        x = (row + group * columns[0].group)[span]
        for total, weight in zip(totals, weights, strict=True):
            total.add(x * weight)


def _add_step(
    job: DotsJob, tile: Tile, rows: Sequence[Pointer], columns: Sequence[Column], step: Value
) -> None:
    lanes = job.lanes
    spans = [Span(offset, lanes) for offset in range(0, job.step, lanes)]
    if job.method == "nibbles":
        nibbles.add_step(job, tile[0], job.arranged, columns, step)
    elif job.method == "factored":
        # With one row it is cheaper to scale a group's sum than its weights.
        parts: list[Value] = []
        for span in spans:
            x = (rows[0] + step * job.step)[span]
            terms = [x * column.codes(step, span.start) for column in columns]
            parts = [a + b for a, b in zip(terms, parts, strict=True)] if parts else terms
        for total, part, column in zip(tile[0], parts, columns, strict=True):
            total.add(part * column.scale(step))
    else:
        for span in spans:
            _add_vector(tile, rows, columns, step, span)


def _add_rest(
    job: DotsJob, tile: Tile, rows: Sequence[Pointer], columns: Sequence[Column], step: Value
) -> None:
    """Take in a last step that is not whole."""
    size = columns[0].group
    if job.method == "nibbles":
        groups = (job.k - step * job.step + (size - 1)) // size
        return nibbles.add_step(job, tile[0], job.arranged, columns, step, groups)
    for at in loop(step * job.step, job.k, job.lanes):
        _add_vector(tile, rows, columns, at // size, Span(at % size, job.lanes, job.k - at))


def _keep(job: DotsJob, totals: Sequence[Value], own: Pointer, first: Value) -> None:
    """Add a row of the tile to its sums, which lie a band apart."""
    total = sums([*totals, totals[0]][: 4 if len(totals) == 3 else -1])
    for band, value in enumerate(spread(total, 1)[: len(totals)]):
        own[band * job.pitch] = value + select(first, 0, own[band * job.pitch])
    if job.method != "plain":
        job.flag.set(job.flag | (~(abs(fold(total)) < math.inf)).to("int64"))


def dot_products(job: DotsJob, task: Value) -> None:
    """``job.n`` is the length of a band. The last bands may overlap, and write equal values."""
    block = Block.of(job, task)
    bands = [minimum(band * job.n, job.out_step - job.n) for band in range(job.width)]
    whole, step_bytes = job.k // job.step, stored_bytes(job, job.step)
    if job.method == "nibbles":
        nibbles.arrange(job, block.inputs(job, 0, 1)[0], job.arranged)

    def prefetch(columns: Sequence[Column], at: Value) -> None:
        for column in columns:
            for line in range(0, step_bytes, LINE):
                (column.start.view("int8") + at + line).prefetch(3)

    distance = _PREFETCH[job.machine.vector_bytes == LINE]
    for index in loop(0, block.columns):
        columns = [Column(job, block.matrix, band + block.column + index) for band in bands]
        fetched = Variable(job.ahead)
        for start in loop(0, job.steps, job.stretch):
            for row in loop(0, block.rows, job.height) if job.turns else [0]:
                rows, tile = block.inputs(job, row, job.height), zeros(job, job.height, job.width)
                for step in loop(start, minimum(start + job.stretch, whole)):
                    prefetch(columns, fetched if job.turns else step * step_bytes + distance)
                    fetched.add(job.pace)
                    _add_step(job, tile, rows, columns, step)
                with when((start + job.stretch >= job.steps) & (whole < job.steps)):
                    prefetch(columns, whole * step_bytes + distance)
                    _add_rest(job, tile, rows, columns, whole)
                if job.method == "nibbles":
                    for total in tile[0]:
                        total.set(total * (1 / nibbles.GAIN))
                for i, totals in enumerate(tile):
                    own = job.sums + (row + i) * job.width * job.pitch + index
                    _keep(job, totals, own, start.equals(0))
    for at in loop(0, block.rows * job.width):
        band = minimum(at % job.width * job.n, job.out_step - job.n)
        part = block._replace(column=band + block.column)
        part.write(job, at // job.width, job.sums + at * job.pitch)
