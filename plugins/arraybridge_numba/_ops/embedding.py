"""embedding. A bad id reads nothing, and raises the flag."""

from .._job import Int, Job, Memory, Offsets
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Value, loop, minimum, sweep, when


class EmbeddingJob(Job):
    ids: Memory
    id_places: Offsets
    table: Memory
    row_step: Int
    column_step: Int
    out: Memory
    rows: Int
    width: Int
    count: Int
    batch: Int  # ids in a task


def look_up(job: EmbeddingJob, task: Value) -> None:
    first = task * job.batch
    for at in loop(first, minimum(first + job.batch, job.count)):
        index = job.ids[job.id_places(at)].to("int64", signed=job.ids.dtype[0] != "u")
        good = (index >= 0) & (index < job.rows)
        job.flag.set(job.flag | (~good).to("int64"))
        row, out = job.table + index * job.row_step, job.out + at * job.width
        with when(good & job.column_step.equals(1)):
            for span in sweep(job.width, job.lanes):
                out[span] = row[span]
        with when(good & ~job.column_step.equals(1)):
            for column in loop(0, job.width):
                out[column] = row[column * job.column_step]


def plan_embedding(plan: Plan, ids: Layout, table: Layout) -> None:
    rows, width = table.shape
    out, bits = plan.result((*ids.shape, width), table.dtype), f"int{8 * table.itemsize}"
    cost = 50 + width * (table.itemsize / 20 if table.unit(1) else 2)
    batch = plan.batch(ids.size, cost)
    job = EmbeddingJob(
        real=table.real,
        ids=ids,
        id_places=ids.axes(slice(None)),
        table=table._replace(dtype=bits),
        row_step=table.strides[0],
        column_step=table.strides[1],
        out=out._replace(dtype=bits),
        rows=rows,
        width=width,
        count=ids.size,
        batch=batch,
    )
    plan.add(look_up, job, ceil_div(ids.size, batch), ids.size * cost)
