"""max_pool and avg_pool."""

from functools import partial

from .._job import Int, Job, Memory, Offsets
from .._kernels import Sizes
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Value, Variable, constant, fold, loop, minimum, sweep
from .depthwise import ROUND, Kind, add_depthwise, combine, neutral
from .transposes import channels_first

_VECTOR, _IMAGE = 0.3, 3  # nanoseconds to read a vector, and to finish an image


class WholeJob(Job):
    kind: Kind
    x: Memory
    x_images: Offsets
    out: Memory
    size: Int  # of an image
    count: Int
    batch: Int


def whole_images(job: WholeJob, task: Value) -> None:
    """Pool each channel to one value, with vectors along the window."""
    fill, join = neutral(job.kind), partial(combine, job.kind)
    for image in loop(task * job.batch, minimum((task + 1) * job.batch, job.count)):
        x, result = job.x + job.x_images(image), Variable(fill)
        for first in loop(0, job.size, ROUND):
            total = Variable(constant(fill, job.real, job.lanes))
            for span in sweep(minimum(ROUND, job.size - first), job.lanes, 4):
                total.set(join(total, fold(span.keep((x + first)[span], fill), job.lanes, join)))
            result.set(join(result, fold(total, 1, join).to("float64")))
        job.out[image] = result * (1 / job.size.to("float64")) if job.kind == "mean" else result


def _plan(kind: Kind, plan: Plan, x: Layout, size: Sizes, *, stride: Sizes, padding: Sizes) -> None:
    images, places = x.axes([0, 1]), x.axes(slice(2, None))
    if size != places.shape or any(padding):
        add_depthwise(plan, kind, x, (size, stride, padding))
        return
    out = plan.result((*images.shape, *(1 for _ in size)), x.dtype)
    x = channels_first(plan, x)
    x = x if x.axes(slice(2, None)).stride == 1 else plan.copy(x)
    cost = _IMAGE + places.size * _VECTOR / plan.machine.lanes(x.real)
    batch = plan.batch(images.size, cost)
    job = WholeJob(
        real=x.real,
        kind=kind,
        x=x,
        x_images=x.axes([0, 1]),
        out=out,
        size=places.size,
        count=images.size,
        batch=batch,
    )
    plan.add(whole_images, job, ceil_div(images.size, batch), images.size * cost)


plan_max_pool, plan_avg_pool = partial(_plan, "max"), partial(_plan, "mean")
