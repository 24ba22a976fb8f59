"""Run every program on sharded arrays. It needs a process of its own, for several devices."""

import itertools
import sys
from contextlib import nullcontext

import jax
import numpy as np

import arraybridge as ab
from plugins.jax.programs import PROGRAMS, assert_same, draw, gradient

CUTS = {
    "attention": [(1,), (-2,)],
    "KVCache": [(-2,), (0,)],
    "linear": [(0,), (-1, 1)],
    "embedding": [(0,)],
    "QuantizedEmbedding": [(0,)],
}
"""The axes along which a program is hardest to shard, where that is not the last."""


def sharded(tree, mesh, axis, parity=None):
    """Cut each array, or every other one, along an axis. One that lacks it is copied whole."""
    numbers = itertools.count()

    def put(x):
        cut = parity in (None, next(numbers) % 2) and x.ndim and x.shape[axis % x.ndim] % 2 == 0
        spec = [*[None] * (axis % x.ndim), "x"] if cut else []
        return jax.device_put(x, jax.NamedSharding(mesh, jax.P(*spec)))

    return jax.tree.map(put, tree)


def check(name, mesh, cuts):
    function, *host = PROGRAMS[name]
    both = jax.jit(lambda *args: (function(*args), gradient(function)(*args)))
    expected = function(*host), both(*host)[1]
    for number, cut in enumerate(cuts):
        args = sharded(host, mesh, *cut)
        try:
            with jax.set_mesh(mesh) if number % 2 else nullcontext():
                assert_same(function(*args), expected[0])
            with jax.set_mesh(mesh):
                assert_same(both(*args), expected)
        except Exception as error:
            error.add_note(f"{name}, cut as {cut}")
            raise


def check_long_attention(mesh):
    q = draw(2, 2, 1100, 2)
    for axis in (0, 2):
        x = sharded(q, mesh, axis)
        result = ab.attention(x, x, x, causal=True)
        assert_same(result, ab.attention(q, q, q, causal=True))
        assert jax.typeof(result) == jax.typeof(x)


def check_that_results_stay_sharded(mesh):
    x, weight = sharded(draw(2, 4, 8), mesh, 0), sharded(draw(8, 4), mesh, 1)
    for result in ab.layer_norm(x), ab.KVCache(6).attend(*[x] * 3)[1].keys:
        assert result.addressable_shards[0].data.shape[0] == 1
    assert ab.linear(sharded(draw(3, 8), mesh, 0), weight).sharding.shard_shape((3, 4)) == (3, 2)


def check_bodies_that_run_step_by_step(mesh):
    @ab.operation
    def scaled(x, *, by=None):
        return x * (by(x) if by else float(x.sum()))

    host = draw(2, 2)
    assert_same(scaled(sharded(host, mesh, 0)), host * host.sum())
    assert_same(scaled(sharded(host, mesh, 0), by=abs), host * abs(host))


def check_a_cache_in_a_scan(mesh):
    host = draw(2, 2, 4, 2)

    @jax.jit
    def run(x):
        _, empty = ab.KVCache(4).attend(*[x[..., :0, :]] * 3)
        pairs = jax.numpy.stack([x[..., :2, :], x[..., 2:, :]])
        return jax.lax.scan(lambda cache, t: cache.attend(t, t, t)[::-1], empty, pairs)[1]

    with jax.set_mesh(mesh):
        results = np.concatenate(np.asarray(run(sharded(host, mesh, 0))), axis=-2)
    assert_same(results, ab.attention(host, host, host, causal=True))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    mesh = jax.make_mesh((2,), ["x"], (jax.sharding.AxisType[sys.argv[1]],))
    for name in sys.argv[2:] or PROGRAMS:
        check(name, mesh, CUTS.get(name, [(-1,)]) if sys.argv[1] == "Explicit" else [(0,)])
    check_long_attention(mesh)
    check_that_results_stay_sharded(mesh)
    check_a_cache_in_a_scan(mesh)
    check_bodies_that_run_step_by_step(mesh)
