"""Gradients at awkward values, second derivatives and forward mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import arraybridge as ab
from plugins.jax.programs import PROGRAMS, assert_same, draw, floating


@pytest.mark.parametrize("norm", [ab.layer_norm, ab.rms_norm])
def test_a_row_that_the_loss_ignores_has_no_gradient(norm):
    row, weight = draw(4), draw(4)
    ignored = [row * size for size in (0, 1e-44, 1e-38, 1e-30, 1e-20, 1e20, 1e37)]
    x = np.stack([row, *ignored, *[np.full(4, value, "float32") for value in (7, 1e-30, 3e38)]])
    gradient = jax.grad(lambda x, weight: norm(x, weight, eps=0.0)[0, 1], (0, 1))
    alone = gradient(x[:1], weight)
    for function in gradient, jax.jit(gradient):
        of_x, of_weight = function(x, weight)
        np.testing.assert_array_equal(of_x[1:], 0)
        assert_same((of_x[:1], of_weight), alone)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_padding_token_leaves_the_gradients_of_the_others(cached, junk):
    @jax.jit
    @jax.grad
    def gradient(x, keep):
        if cached:
            cache = ab.KVCache(4).attend(*x[..., :2, :], keep=keep[:2])[1]
            result = cache.attend(*x[..., 2:, :], keep=keep[2:])[0]
        else:
            result = ab.attention(*x, mask=keep & keep[:, None], causal=True)
        return jnp.sin(result[:, -1]).sum()

    x, keep = draw(3, 2, 4, 2), np.array([True, True, False, True])
    x[..., 2, :] = junk
    padded = np.asarray(gradient(x, keep))
    assert_same(padded[..., keep, :], gradient(x[..., keep, :], keep[keep]))
    np.testing.assert_array_equal(padded[..., 2, :], 0)


@pytest.mark.parametrize("name", [*list(PROGRAMS)[:12], "one step"])
def test_first_and_second_derivatives_match_differences_on_numpy(name):
    function, *host = PROGRAMS[name]
    host = ab.to(host, "numpy", dtype="float64")

    def along(t):
        moved = jax.tree.map(lambda x: x + t * np.cos(x) if x.dtype.kind == "f" else x, host)
        if not isinstance(t, float):
            moved = jax.tree.map(jnp.asarray, moved)
        return sum((y * y).sum() for y in floating(function(*moved)))

    def derivatives(t):
        forward = jax.jacfwd(along)
        return forward(t), jax.jacfwd(jax.grad(along))(t)

    with jax.enable_x64(True):
        first, second = map(float, jax.jit(derivatives)(0.0))
    below, here, above = map(along, (-1e-4, 0.0, 1e-4))
    assert first == pytest.approx((above - below) / 2e-4, rel=1e-5)
    assert second == pytest.approx((above - 2 * here + below) / 1e-8, rel=1e-4)
