"""Operations that no plugin has heard of, with arguments of every kind."""

import numpy as np

import arraybridge as ab


@ab.operation
def blend(first, *others, weights=(1.0,), how="sum"):
    xp = ab.namespace(first)
    stacked = xp.stack([x * w for x, w in zip((first, *others), weights, strict=True)])
    return getattr(xp, how)(stacked, axis=0)


@ab.operation(operands={"x": "float", "gain": "float"})
def largest(x, count, gain=None, axis=-1):
    xp = ab.namespace(x)
    order = xp.argsort(-x, axis=axis)[..., :count]
    values = xp.take_along_axis(x, order, axis=axis)
    return values if gain is None else values * gain, order


@ab.operation
def gated(x, up, gate, down, norm, *, options):
    hidden = ab.silu(ab.linear(x, gate)) * ab.linear(x, up)
    return ab.rms_norm(ab.linear(hidden, down), norm, eps=options["eps"])


@ab.operation
def shuffled(x, *, shape, table, finish):
    xp = ab.namespace(x)
    doubled = xp.repeat(xp.sort(x), 2)
    return finish(xp.reshape(x, shape)) * float(table.sum()) + xp.reshape(doubled[::2], shape)


_X, _A, _B, _C = np.random.default_rng(0).standard_normal((4, 6, 6), "float32")
CALLS = {
    "any number": (lambda *xs: blend(*xs, weights=[1, 2, 0.5], how="max"), _X, _A, _B),
    "a tuple of results": (lambda x, gain: largest(x, 2, gain), _X, _A[0, :2]),
    "operations inside": (lambda *xs: gated(*xs, options={"eps": 0.1}), _X, _A, _B, _C, _A[0]),
    "any settings": (lambda x: shuffled(x, shape=(4, 9), table=np.ones(2), finish=abs), _X),
}
