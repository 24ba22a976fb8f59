"""attention: keys go by in blocks, and each query keeps a running maximum, sum and result.

The queries of all the heads that share a key head count as that head's rows, in order of position,
so keys and values are read once for all of them.
"""

from functools import partial

from .._job import Scratch
from .._layout import Axes, Layout
from .._plan import Plan, ceil_div, round_up
from .attention_job import AttentionJob
from .attention_rows import KEYS_PER_ROW_BLOCK, ByRowsJob, attend_by_rows
from .attention_tiles import KEYS_PER_TILE_BLOCK, ByTilesJob, attend_by_tiles
from .tiles import tile_height

# A task's rows share each block of keys. With more than these, their state leaves the cache.
_MOST_ROWS = 16
_MOST_PANELS = 8


def _rows(x: Layout, group: int) -> Axes:
    """Order the leading axes as (..., key head, position, head of the group)."""
    *shape, heads, length, _ = x.shape
    *strides, head, position, _ = x.strides
    return Axes((*shape, heads // group, length, group), (*strides, head * group, position, head))


def _with_heads(x: Layout) -> Layout:
    return x if len(x.shape) > 2 else x._replace(shape=(1, *x.shape), strides=(0, *x.strides))


def _add_by_rows(plan: Plan, heads: int, cost: float, shared: AttentionJob, careful: bool) -> None:
    fields = vars(shared)
    rows, real = fields["rows"], shared.real
    # Split a head's rows only as far as it takes to keep the threads evenly busy.
    parts = 1 if heads % plan.cores == 0 or heads > 4 * plan.cores else plan.cores
    batch = min(max(rows // parts, 1), _MOST_ROWS)
    pitch = round_up(fields["value_width"], 16)
    job = ByRowsJob(
        **fields,
        batch=batch,
        parts=ceil_div(rows, batch),
        pitch=pitch,
        query=Scratch(real, round_up(fields["width"], 16)),
        scores=Scratch(real, KEYS_PER_ROW_BLOCK),
        results=Scratch(real, batch * pitch),
        tops=Scratch(real, batch),
        totals=Scratch("float64", batch),
        careful=careful,
        shrink=0.5 ** fields["capacity"].bit_length(),
    )
    plan.add(attend_by_rows, job, heads * ceil_div(rows, batch), cost * 2)


def _add_by_tiles(plan: Plan, heads: int, cost: float, shared: AttentionJob) -> None:
    fields = vars(shared)
    rows, real = fields["rows"], shared.real
    lanes = plan.machine.lanes(real)
    vectors = min(ceil_div(rows, lanes), 3)
    if rows < 12 * lanes and round_up(rows, 2 * lanes) < round_up(rows, 3 * lanes):
        vectors = min(vectors, 2)
    height, panel = tile_height(plan.machine, vectors), vectors * lanes
    panels = ceil_div(rows, panel)
    parts = max(ceil_div(panels, _MOST_PANELS), min(ceil_div(4 * plan.cores, heads), panels))
    batch = ceil_div(panels, parts) * panel
    # An odd number of cache lines in a row keeps the rows out of each other's cache sets.
    key_pitch, value_pitch = (
        round_up(fields[name] + height, 32) + 16 for name in ("width", "value_width")
    )
    block = KEYS_PER_TILE_BLOCK + 16
    job = ByTilesJob(
        **fields,
        batch=batch,
        parts=ceil_div(rows, batch),
        vectors=vectors,
        height=height,
        key_pitch=key_pitch,
        value_pitch=value_pitch,
        key_block=Scratch(real, block * key_pitch),
        value_block=Scratch(real, block * value_pitch),
        queries=Scratch(real, batch * key_pitch),
        results=Scratch(real, batch * value_pitch),
        scores=Scratch(real, block * panel),
        terms=Scratch(real, block * panel),
        tops=Scratch(real, batch),
        totals=Scratch("float64", batch),
    )
    plan.add(attend_by_tiles, job, heads * ceil_div(rows, batch), cost)


def _by_score(plan: Plan, x: Layout | None, shape: tuple[int, ...]) -> Layout | None:
    """A mask or a bias, with a contiguous value for each key."""
    if x is not None and (x.shape[-1] < shape[-1] or not x.unit(-1)):
        x = plan.copy(x, plan.buffer((*x.shape[:-1], shape[-1]), x.dtype))
    return x and x.broadcast(shape)


def plan_attention(
    plan: Plan,
    q: Layout,
    k: Layout,
    v: Layout,
    *,
    mask: Layout | None,
    causal: bool,
    scale: float,
    bias: Layout | None = None,
    window: int | None = None,
    softcap: float | None = None,
    stop: Layout | None = None,
) -> None:
    out = _with_heads(plan.result((*q.shape[:-1], v.shape[-1]), q.dtype))
    q, k, v = (_with_heads(plan.packed(x)) for x in (q, k, v))
    (length, width), keys = q.shape[-2:], k.shape[-2]
    mask, bias = (_by_score(plan, x, (*q.shape[:-1], keys)) for x in (mask, bias))
    seen = min(window or keys, keys)
    group, heads = q.shape[-3] // k.shape[-3], k.axes(slice(-2)).size
    job = AttentionJob(
        q=q,
        q_rows=_rows(q, group),
        k=k,
        k_heads=k.axes(slice(-2)),
        k_step=k.strides[-2],
        v=v,
        v_heads=v.axes(slice(-2)),
        v_step=v.strides[-2],
        mask=mask,
        mask_rows=_rows(mask or q, group),
        bias=bias,
        bias_rows=_rows(bias or q, group),
        out=out,
        out_rows=_rows(out, group),
        rows=length * group,
        group=group,
        capacity=keys,
        stop=stop,
        width=width,
        value_width=v.shape[-1],
        unseen=length - 1 if causal else 0,
        window=seen if causal else keys + length,
        capped=softcap is not None,
        softcap=float(softcap or 0),
        scale=float(scale),
        real=q.real,
    )
    lanes = plan.machine.lanes(q.real)
    cost = heads * length * group * (20 + seen * (width + v.shape[-1] + 16) / 5 / lanes)
    if length * group < lanes:
        _add_by_rows(plan, heads, cost, job, careful=False)
    else:
        _add_by_tiles(plan, heads, cost, job)
    # A hidden NaN times a weight of zero, or a sum of huge values, spoils a row that has an answer.
    plan.repair = partial(_add_by_rows, heads=heads, cost=cost, shared=job, careful=True)


def plan_cached_attention(
    plan: Plan, q: Layout, keys: Layout, values: Layout, stop: Layout, *, mask: Layout | None,
    bias: Layout | None, scale: float, window: int | None, softcap: float | None,
) -> None:  # fmt: skip
    """The tasks read ``stop`` as they run, and touch no key past it."""
    plan_attention(
        plan, q, keys, values, mask=mask, causal=True, scale=scale, bias=bias, window=window,
        softcap=softcap, stop=stop,
    )  # fmt: skip
