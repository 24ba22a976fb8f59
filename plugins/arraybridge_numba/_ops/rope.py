"""rope. Angles are float64, and the heads that share positions share one table of them."""

import math

import numpy as np
from numpy.typing import NDArray

from .._job import Int, Job, Memory, Offsets, OptionalMemory, Scratch
from .._layout import Layout
from .._plan import Plan, ceil_div, round_up
from .._simd import (
    Pointer,
    Span,
    Value,
    Variable,
    loop,
    minimum,
    select,
    shuffle,
    sin_cos,
    sweep,
    when,
)
from .transposes import rows_in_result

_TABLE = 2048  # angles that a task holds at once: their sines and cosines fit the first cache


class RopeJob(Job):
    interleaved: bool
    partly: bool  # whether some features pass through
    x: Memory
    x_heads: Offsets
    x_step: Int
    positions: Memory
    position_heads: Offsets
    position_step: Int
    out: Memory
    frequencies: OptionalMemory
    rates: Memory  # turns for each unit of position
    sines: Memory
    cosines: Memory
    angles: Int  # for each position
    pitch: Int  # between positions in the tables
    turned: Int  # features of a row
    width: Int
    length: Int
    heads: Int
    block: Int  # positions in a task
    batch: Int  # heads in a task
    chunks: Int  # tasks for each block of positions


def _fill_table(job: RopeJob, positions: Pointer, count: Value, lanes: int) -> None:
    for i in loop(0, count):
        position = positions.number(i * job.position_step, "float64")
        for at in loop(0, job.pitch, lanes):
            entry = Span(i * job.pitch + at, lanes)
            turns = job.rates[Span(at, lanes)] * position
            job.sines[entry], job.cosines[entry] = sin_cos(turns, job.real)


def _fill_rates(job: RopeJob, frequencies: Pointer) -> None:
    """As `_rates` does from a base."""
    for at in loop(0, job.pitch):
        pair = minimum(at, job.angles - 1) // (2 if job.interleaved else 1)
        rate = frequencies.number(pair, "float64") * (1 / math.tau)
        job.rates[at] = select((at & 1).equals(0), -rate, rate) if job.interleaved else rate


def rotate(job: RopeJob, task: Value) -> None:
    lanes = job.lanes
    first, start = task % job.chunks * job.batch, task // job.chunks * job.block
    count = minimum(job.block, job.length - start)
    if job.frequencies:
        _fill_rates(job, job.frequencies)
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
            for span in sweep(job.width - job.turned, lanes) if job.partly else ():
                (out + job.turned)[span] = (x + job.turned)[span]


def _rates(base: float, width: int, interleaved: bool, pitch: int) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        rates = float(base) ** (np.arange(0, width, 2) / -width) / math.tau
    if interleaved:
        rates = np.stack([-rates, rates], axis=1).ravel()
    return np.pad(rates, (0, pitch - len(rates)))


def plan_rope(
    plan: Plan,
    x: Layout,
    positions: Layout,
    *,
    base: float,
    interleaved: bool,
    frequencies: Layout | None = None,
) -> None:
    out = plan.result(x.shape, x.dtype)
    x = rows_in_result(plan, x, out)
    length, width = x.shape[-2:]
    turned = 2 * frequencies.size if frequencies else width
    angles = turned if interleaved else turned // 2
    pitch = round_up(angles, plan.machine.lanes(x.real))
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
        frequencies=plan.packed(frequencies),
        rates=Scratch("float64", pitch) if frequencies else _rates(base, width, interleaved, pitch),
        sines=Scratch(x.real, block * pitch),
        cosines=Scratch(x.real, block * pitch),
        angles=angles,
        turned=turned,
        partly=turned < width,
        pitch=pitch,
        width=width,
        length=length,
        block=block,
        heads=heads,
        batch=batch,
        chunks=ceil_div(heads, batch),
        real=x.real,
        interleaved=bool(interleaved),
    )
    plan.add(rotate, job, blocks * ceil_div(heads, batch), (heads + 4) * length * row_cost)
