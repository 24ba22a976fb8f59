"""The register tile at the heart of every matrix product, and how a product is cut into tasks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._compile import Job
from .._simd import Machine, Pointer, Span, Value, Variable, constant, loop, minimum, sweep

LINE = 64  # bytes in a cache line


def tile_height(machine: Machine, vectors: int) -> int:
    """How many rows of ``vectors`` sums fit in the registers, beside the operands."""
    return min((machine.registers - vectors - 1) // vectors, 8)


def zeros(job: Job, rows: int, columns: int) -> list[list[Variable]]:
    zero = constant(0, job.real, job.machine.lanes(job.real))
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
    lanes = job.machine.lanes(job.real)
    return lambda k: [panel[Span((k * vectors + j) * lanes, lanes)] for j in range(vectors)]


def copy_row(job: Job, source: Pointer, target: Pointer, length: Value) -> None:
    """Copy and widen. The target must have room for whole vectors."""
    for span in sweep(length, job.machine.lanes(job.real), 2):
        target[span.whole] = source[span]


class Block(NamedTuple):
    """One task's part of one matrix of the result. Rows are counted through all the matrices."""

    matrix: Value
    row: Value
    rows: Value
    column: Value
    columns: Value

    @classmethod
    def of(cls, job: Job, task: Value) -> "Block":
        column, rest = task % job.across * job.task_columns, task // job.across
        row, matrix = rest % job.down * job.task_rows, rest // job.down
        rows, columns = (
            minimum(job.task_rows, job.m - row),
            minimum(job.task_columns, job.n - column),
        )
        return cls(matrix, matrix * job.m + row, rows, column, columns)

    def inputs(self, job: Job, first: Value | int, count: int) -> list[Pointer]:
        """Point at ``count`` rows of x. Past the end the last row repeats, to be ignored."""
        rows = [self.row + minimum(first + i, self.rows - 1) for i in range(count)]
        return [job.x + job.x_rows(row) for row in rows]

    def write(self, job: Job, row: Value, sums: Pointer) -> None:
        """Add the bias to a row of sums, and round it into the result."""
        out = job.out + (self.row + row) * job.out_step + self.column
        for span in sweep(self.columns, job.machine.lanes(job.real)):
            total = sums[span.whole]
            if job.bias:
                total += job.bias[0] if job.one_bias else (job.bias + self.column)[span]
            out[span] = total
