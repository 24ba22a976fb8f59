"""rope. Angles are float64, and the heads that share positions share one table of them."""

import math

import numpy as np

from .._job import Int, Job, Memory, Offsets, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import Pointer, Span, Value, Variable, loop, minimum, shuffle, sin_cos, sweep, when
from .transposes import rows_in_result

_TABLE = 2048  # angles that a task holds at once: their sines and cosines fit the first cache


class RopeJob(Job):
    interleaved: bool
    signed: bool  # whether integer positions are
    x: Memory
    x_heads: Offsets
    x_step: Int
    positions: Memory
    position_heads: Offsets
    position_step: Int
    out: Memory
    rates: Memory  # turns for each unit of position
    sines: Memory
    cosines: Memory
    angles: Int  # for each position
    pitch: Int  # between positions in the tables
    width: Int
    length: Int
    heads: Int
    block: Int  # positions in a task
    batch: Int  # heads in a task
    chunks: Int  # tasks for each block of positions


def _fill_table(job: RopeJob, positions: Pointer, count: Value, lanes: int) -> None:
    for i in loop(0, count):
        position = positions[i * job.position_step].to("float64", signed=job.signed)
        for at in loop(0, job.pitch, lanes):
            entry = Span(i * job.pitch + at, lanes)
            turns = job.rates[Span(at, lanes)] * position
            job.sines[entry], job.cosines[entry] = sin_cos(turns, job.real)


def rotate(job: RopeJob, task: Value) -> None:
    lanes = job.lanes
    first, start = task % job.chunks * job.batch, task // job.chunks * job.block
    count = minimum(job.block, job.length - start)
    tabled = Variable(-(1 << 63))
    for head in loop(first, minimum(first + job.batch, job.heads)):
        place = job.position_heads(head)
        with when(~place.equals(tabled)):
            _fill_table(job, job.positions + place + start * job.position_step, count, lanes)
            tabled.set(place)
        rows = job.x + job.x_heads(head)
        for i in loop(0, count):
            x = rows + (start + i) * job.x_step
            out = job.out + (head * job.length + start + i) * job.width
            for span in sweep(job.angles, lanes):
                entry = Span(i * job.pitch + span.start, lanes)
                sin, cos, a = job.sines[entry], job.cosines[entry], x[span]
                if job.interleaved:
                    out[span] = a * cos + shuffle((n ^ 1 for n in range(lanes)), a) * sin
                else:
                    b = (x + job.angles)[span]
                    out[span], (out + job.angles)[span] = a * cos - b * sin, b * cos + a * sin


def plan_rope(plan: Plan, x: Layout, positions: Layout, *, base: float, interleaved: bool) -> None:
    out = plan.result(x.shape, x.dtype)
    x = rows_in_result(plan, x, out)
    length, width = x.shape[-2:]
    with np.errstate(all="ignore"):
        rates = float(base) ** (np.arange(0, width, 2) / -width) / math.tau
    if interleaved:
        rates = np.stack([-rates, rates], axis=1).ravel()
    pitch = round_up(len(rates), plan.machine.lanes(x.real))
    positions = positions.broadcast(x.shape[:-1])
    heads, row_cost = x.size // (length * width), 3 + width * 0.2
    block = min(max(_TABLE // pitch, 1), plan.batch(length, heads * row_cost))
    blocks = ceil_div(length, block)
    batch = plan.batch(heads, block * row_cost) if blocks < plan.cores else heads
    job = RopeJob(
        x=x,
        x_heads=x.axes(slice(-2)),
        x_step=x.strides[-2],
        positions=positions,
        position_heads=positions.axes(slice(-1)),
        position_step=positions.strides[-1],
        out=out,
        rates=np.pad(rates, (0, pitch - len(rates))),
        sines=Scratch(x.real, block * pitch),
        cosines=Scratch(x.real, block * pitch),
        angles=len(rates),
        pitch=pitch,
        width=width,
        length=length,
        block=block,
        heads=heads,
        batch=batch,
        chunks=ceil_div(heads, batch),
        real=x.real,
        signed=not positions.dtype.startswith("uint"),
        interleaved=bool(interleaved),
    )
    plan.add(rotate, job, blocks * ceil_div(heads, batch), (heads + 4) * length * row_cost)
