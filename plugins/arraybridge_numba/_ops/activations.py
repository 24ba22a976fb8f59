"""gelu, silu, sigmoid and relu."""

import math

from .._job import Int, Job, Memory, Offsets
from .._layout import Layout
from .._plan import Plan, ceil_div
from .._simd import Value, exp, gaussian_tail, loop, maximum, minimum, select, sweep

_COST, _RELU_COST = 0.35, 0.1  # of one value, with eight lanes
_SHORTEST_RUN = 8  # shorter runs leave most lanes idle, so a copy is cheaper


class ActivationJob(Job):
    function: str
    x: Memory
    x_runs: Offsets
    out: Memory
    run: Int  # values that lie side by side in x
    count: Int
    batch: Int  # values in a task


def _silu(x: Value) -> Value:
    return x / (exp(-x, positive=True) + 1)


def _gelu_tanh(x: Value) -> Value:
    slope = -math.sqrt(8 / math.pi)
    return x / (exp((x * x * (slope * 0.044715) + slope) * x, positive=True) + 1)


def _gelu(x: Value) -> Value:
    size = minimum(64, abs(x))
    return maximum(0, x) - size * gaussian_tail(size)


def _sigmoid(x: Value) -> Value:
    return 1 / (exp(-x, positive=True) + 1)


def _relu(x: Value) -> Value:
    return select(x <= 0, 0, x)


ACTIVATIONS = {
    "silu": _silu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "sigmoid": _sigmoid,
    "relu": _relu,
}


def activation(job: ActivationJob, task: Value) -> None:
    """Apply a function to one stretch of the values, which lie in runs of equal length."""
    first = task * job.batch
    last = minimum(first + job.batch, job.count)
    for run in loop(first // job.run, (last - 1) // job.run + 1):
        origin = run * job.run
        start = maximum(first, origin)
        x, out = job.x + job.x_runs(run) + (start - origin), job.out + start
        for span in sweep(minimum(last, origin + job.run) - start, job.lanes, 4):
            out[span] = ACTIVATIONS[job.function](x[span])


def _plan(plan: Plan, x: Layout, function: str) -> None:
    order = x.order()
    out = plan.result(x.shape, x.dtype, order)
    run, stride = x.axes(order).merged()[-1]
    if stride != 1 or run < min(_SHORTEST_RUN, x.size):
        x, run = plan.copy(x, out), x.size
    runs = next(a for n in range(len(order) + 1) if (a := x.axes(order[:n])).size * run == x.size)
    cost = (_RELU_COST if function == "relu" else _COST) * 8 / plan.machine.lanes(x.real)
    batch = plan.batch(x.size, cost, 64)
    job = ActivationJob(
        real=x.real,
        function=function,
        x=x,
        x_runs=runs,
        out=out,
        run=run,
        count=x.size,
        batch=batch,
    )
    plan.add(activation, job, ceil_div(x.size, batch), x.size * cost)


def plan_gelu(plan: Plan, x: Layout, *, approximate: bool) -> None:
    _plan(plan, x, "gelu_tanh" if approximate else "gelu")


def plan_silu(plan: Plan, x: Layout) -> None:
    _plan(plan, x, "silu")


def plan_sigmoid(plan: Plan, x: Layout) -> None:
    _plan(plan, x, "sigmoid")


def plan_relu(plan: Plan, x: Layout) -> None:
    _plan(plan, x, "relu")
