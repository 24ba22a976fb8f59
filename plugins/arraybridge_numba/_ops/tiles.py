"""The register tile at the heart of every matrix product."""

from collections.abc import Callable, Sequence

from .._job import Job
from .._simd import Machine, Pointer, Span, Value, Variable, constant, loop, sweep

LINE = 64  # bytes in a cache line


def tile_height(machine: Machine, vectors: int) -> int:
    """How many rows of ``vectors`` sums fit in the registers, beside the operands."""
    return min((machine.registers - vectors - 1) // vectors, 8)


def zeros(job: Job, rows: int, columns: int) -> list[list[Variable]]:
    zero = constant(0, job.real, job.lanes)
    return [[Variable(zero) for _ in range(columns)] for _ in range(rows)]


def multiply(
    job: Job,
    depth: Value,
    left: Sequence[Pointer],
    right: Callable[[Value], Sequence[Value]],
    vectors: int,
    step: Value | int = 1,
) -> list[list[Variable]]:
    """Sum, over ``k``, the scalars ``left[i][k * step]`` times the vectors ``right(k)``."""
    tile = zeros(job, len(left), vectors)
    for k in loop(0, depth):
        row = right(k)
        for sums, source in zip(tile, left, strict=True):
            scalar = source[k * step]
            for total, vector in zip(sums, row, strict=True):
                total.add(scalar * vector)
    return tile


def panel_reader(job: Job, panel: Pointer, vectors: int) -> Callable[[Value], list[Value]]:
    """Read a packed panel, in which the vectors of each ``k`` follow one another."""
    lanes = job.lanes
    return lambda k: [panel[Span((k * vectors + j) * lanes, lanes)] for j in range(vectors)]


def copy_row(job: Job, source: Pointer, target: Pointer, length: Value) -> None:
    """Copy and widen. The target must have room for whole vectors."""
    for span in sweep(length, job.lanes, 2):
        target[span.whole] = source[span]
