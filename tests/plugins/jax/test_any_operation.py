"""A stranger's operation on JAX: eagerly, and under jit, grad and vmap."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import arraybridge as ab
from plugins.jax.programs import assert_same
from plugins.strangers import CALLS, blend


@pytest.mark.parametrize("name", CALLS)
def test_it_works_under_every_transformation(name):
    function, x, *rest = CALLS[name]
    expected, arrays = function(x, *rest), ab.to(rest, "jax")
    assert_same(function(jnp.asarray(x), *arrays), expected)
    batched = jax.jit(jax.vmap(lambda x: function(x, *arrays)))(np.stack([2 * x, x]))
    assert_same(jax.tree.map(lambda y: y[1], batched), expected)

    def loss(x, rest):
        return (jax.tree.leaves(function(x, *rest))[0] ** 2).sum()

    step = 1e-6 * np.random.default_rng(1).standard_normal(x.shape)
    slope = (loss(x + step, rest) - loss(x - step, rest)) / 2
    assert np.vdot(jax.grad(loss)(jnp.asarray(x), arrays), step) == pytest.approx(slope, rel=1e-3)


def test_a_program_is_never_stale():
    @ab.operation
    def scaled(x, *, by):
        return x * getattr(by, "factor", by)

    x, weights, options = jnp.ones(2), [1.0], types.SimpleNamespace(factor=2.0)
    assert blend(x, weights=weights)[0] == 1
    weights[0] = 3.0
    assert blend(x, weights=weights)[0] == 3
    assert blend(jnp.ones(3), weights=[1.0])[0] == 1
    assert scaled(x, by=options)[0] == 2
    options.factor = 5.0
    assert scaled(x, by=options)[0] == 5
    zeros = [blend(x, weights=[zero], how="max")[0] for zero in (0.0, -0.0)]
    assert np.signbit(zeros).tolist() == [False, True]


def test_a_body_that_reads_values_runs_where_plain_jax_would():
    @ab.operation
    def positives(x):
        return x[x > 0] if float(ab.namespace(x).sum(x)) else x

    x = jnp.array([2.0, -1.0])
    assert positives(x).tolist() == [2.0]
    with pytest.raises(jax.errors.ConcretizationTypeError):
        jax.jit(positives)(x)
