"""max_pool and avg_pool. Vectors lie along a wide window, and across narrow ones."""

from functools import partial

from .._job import Int, Job, Memory, Offsets
from .._kernels import Sizes
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div
from .._simd import Value, Variable, constant, fold, loop, minimum, sweep, when
from .depthwise import ROUND, Kind, add_depthwise, combine, neutral
from .images import spatial_axes
from .transposes import channels_first

_WIDE = 16  # values side by side in a window, and between one window and the next
_VECTOR, _WINDOW = 0.5, 4  # nanoseconds to read a vector, and to finish a window


class WideJob(Job):
    kind: Kind
    single: bool  # whether a window is one run, of one round at most
    x: Memory
    x_windows: Offsets
    x_runs: Offsets  # within a window
    out: Memory
    runs: Int
    run: Int  # values that lie side by side
    count: Int
    batch: Int


def wide_windows(job: WideJob, task: Value) -> None:
    fill, join = neutral(job.kind), partial(combine, job.kind)
    start, share = constant(fill, job.real, job.lanes), 1 / (job.runs * job.run).to(job.real)
    for window in loop(task * job.batch, minimum((task + 1) * job.batch, job.count)):
        corner, pending = job.x + job.x_windows(window), Variable(0)
        total, earlier = Variable(start), Variable(start)
        for run in loop(0, 1 if job.single else job.runs):
            for first in loop(0, 1 if job.single else job.run, ROUND):
                x = corner if job.single else corner + job.x_runs(run) + first
                for span in sweep(minimum(ROUND, job.run - first), job.lanes, 4):
                    total.set(join(total, fold(span.keep(x[span], fill), job.lanes, join)))
                    pending.add(1)
                with when(pending >= ROUND, likely=False):
                    earlier.set(join(earlier, total))
                    total.set(start)
                    pending.set(0)
        result = fold(join(earlier, total), 1, join)
        job.out[window] = result * share if job.kind == "mean" else result


def _plan(kind: Kind, plan: Plan, x: Layout, size: Sizes, *, stride: Sizes, padding: Sizes) -> None:
    x = channels_first(plan, x)
    axes, window = spatial_axes(x, size, stride, padding), Axes(size, x.strides[2:])
    *outer, (run, step) = window.merged()
    apart = axes[-1].outputs == 1 or stride[-1] >= _WIDE
    whole = size == x.shape[2:]
    if any(padding) or step != 1 or not (whole or (apart and run >= _WIDE)):
        add_depthwise(plan, kind, x, (size, stride, padding))
        return
    out = plan.result((*x.shape[:2], *(axis.outputs for axis in axes)), x.dtype)
    runs = Axes(tuple(n for n, _ in outer), tuple(step for _, step in outer))
    cost = _WINDOW + runs.size * ceil_div(run, plan.machine.lanes(x.real)) * _VECTOR
    batch = plan.batch(out.size, cost)
    job = WideJob(
        real=x.real,
        kind=kind,
        single=not outer and run <= ROUND,
        x=x,
        x_windows=Axes(out.shape, (*x.strides[:2], *(axis.stride * axis.step for axis in axes))),
        x_runs=runs,
        out=out,
        runs=runs.size,
        run=run,
        count=out.size,
        batch=batch,
    )
    plan.add(wide_windows, job, ceil_div(out.size, batch), out.size * cost)


plan_max_pool, plan_avg_pool = partial(_plan, "max"), partial(_plan, "mean")
