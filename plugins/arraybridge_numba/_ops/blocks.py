"""What the kernels of all products share: their fields, and a task's block of the result."""

from typing import NamedTuple

from .._job import Int, Job, Memory, Offsets, OptionalMemory
from .._simd import Pointer, Value, minimum, sweep

GROUP_WORDS = 3
"""A group is the offset of its matrix, its first place in the order, and its number of rows."""


class ProductJob(Job):
    """Products of ``(m, k)`` by ``(k, n)``, each cut into ``down`` by ``across`` tasks."""

    height: int  # rows in a register tile
    one_bias: bool  # whether all outputs share one value of the bias
    x: Memory
    x_rows: Offsets
    weight: Memory
    weight_matrices: Offsets
    weight_step: Int  # between the weight's contiguous runs
    scales: OptionalMemory
    scales_step: Int
    bias: OptionalMemory
    out: Memory
    out_step: Int
    m: Int
    k: Int
    n: Int
    task_rows: Int
    task_columns: Int
    down: Int
    across: Int
    groups: OptionalMemory  # if the rows choose their matrices: up to ``m`` rows that share one
    order: OptionalMemory  # the rows, group by group


class Block(NamedTuple):
    """One task's part of one matrix of the result. Rows are counted through all the matrices."""

    matrix: Value
    row: Value
    rows: Value
    column: Value
    columns: Value

    @classmethod
    def of(cls, job: ProductJob, task: Value) -> "Block":
        column, rest = task % job.across * job.task_columns, task // job.across
        row, matrix = rest % job.down * job.task_rows, rest // job.down
        first, m = matrix * job.m, job.m
        if job.groups:
            matrix, first, m = (job.groups[matrix * GROUP_WORDS + i] for i in range(GROUP_WORDS))
        rows, columns = minimum(job.task_rows, m - row), minimum(job.task_columns, job.n - column)
        return cls(matrix, first + row, rows, column, columns)

    def _number(self, job: ProductJob, row: Value) -> Value:
        return job.order[self.row + row] if job.order else self.row + row

    def inputs(self, job: ProductJob, first: Value | int, count: int) -> list[Pointer]:
        """Point at ``count`` rows of x. Past the end the last row repeats, to be ignored."""
        rows = [self._number(job, minimum(first + i, self.rows - 1)) for i in range(count)]
        return [job.x + job.x_rows(row) for row in rows]

    def write(self, job: ProductJob, row: Value, sums: Pointer) -> None:
        """Add the bias to a row of sums, and round it into the result."""
        out = job.out + self._number(job, row) * job.out_step + self.column
        for span in sweep(self.columns, job.lanes):
            total = sums[span.whole]
            if job.bias:
                total += job.bias[0] if job.one_bias else (job.bias + self.column)[span]
            out[span] = total
