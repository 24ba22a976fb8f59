"""cross_entropy: log_softmax's measures of each row, and then one value of it."""

from collections.abc import Callable

from .._job import Memory, Offsets, OptionalMemory
from .._layout import Layout
from .._plan import Plan
from .._simd import Value, as_value, constant, select, when
from .rows import Piece, RowsJob, add_rows, run_stages
from .softmax import RowSoftmaxJob, find_top, merge, sum_weights

_COST = 0.3  # of one value, with eight lanes


class LossJob(RowSoftmaxJob):
    labels: Memory
    label_rows: Offsets
    where: OptionalMemory
    where_rows: Offsets


def _counted(piece: Piece[LossJob]) -> Value:
    job = piece.job
    return job.where[job.where_rows(piece.row)] if job.where else constant(1, "bool")


def _if_counted(stage: Callable[[Piece[LossJob]], None]) -> Callable[[Piece[LossJob]], None]:
    def run(piece: Piece[LossJob]) -> None:
        with when(_counted(piece)):
            stage(piece)

    return run


def _write_loss(piece: Piece[LossJob]) -> None:
    """A bad label raises the flag."""
    job, stats = piece.job, piece.stats.view(piece.job.real)
    with when(as_value(piece.start).equals(0)):
        label = job.labels.number(job.label_rows(piece.row), "int64")
        good, counted = (label >= 0) & (label < job.width), _counted(piece)
        job.flag.set(job.flag | (counted & ~good).to("int64"))
        loss = stats[1] - (piece.x[select(good, label, 0)] - stats[0])
        job.out[piece.row] = select(counted, loss, 0)


def row_losses(job: LossJob, task: Value) -> None:
    measures = _if_counted(find_top), _if_counted(sum_weights)
    run_stages(job, task, measures, _if_counted(merge), _write_loss)


def plan_cross_entropy(plan: Plan, logits: Layout, labels: Layout, *, where: Layout | None) -> None:
    out, logits = plan.result(labels.shape, logits.dtype), plan.packed(logits)
    label_rows = labels.axes(slice(None))

    def extend(rows: RowsJob) -> LossJob:
        return LossJob(
            **vars(rows),
            log=True,
            mask=None,
            mask_rows=label_rows,
            labels=labels,
            label_rows=label_rows,
            where=where,
            where_rows=(where or labels).broadcast(labels.shape).axes(slice(None)),
        )

    add_rows(plan, row_losses, extend, logits, logits.axes(slice(-1)), out, _COST)
