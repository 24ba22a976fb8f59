"""JAX's strict and debugging switches, over every operation and layer."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import arraybridge as ab
from plugins.jax.programs import PROGRAMS, assert_same, gradient


@pytest.fixture
def strict():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.check_tracer_leaks(True),
    ):
        yield


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_under_every_strict_switch(name):
    function, *host = PROGRAMS[name]
    args = ab.to(host, "jax")
    with jax.transfer_guard("disallow"):
        result = function(*args)
    assert_same(result, function(*host))
    assert any(np.any(x) for x in gradient(function)(*args))  # the switches vouch that it is finite


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("name", ["softmax", "embedding"])
def test_step_by_step_the_switches_pass_over_what_a_body_hides(name):
    function, *host = PROGRAMS[name]
    args = ab.to(host, "jax")
    expected = function(*host), gradient(function)(*args)
    with jax.disable_jit():
        assert_same((function(*args), gradient(function)(*args)), expected)


@pytest.mark.parametrize("jit", [True, False])
def test_a_result_that_is_not_finite_still_stops_the_program(jit):
    x, hidden = jnp.array([1.0, jnp.inf]), jnp.array([True, False])
    with jax.disable_jit(not jit):
        with jax.debug_nans(True), pytest.raises(FloatingPointError, match=r"softmax.*nan"):
            ab.softmax(x)
        with jax.debug_infs(True), pytest.raises(FloatingPointError, match=r"log_softmax.*inf"):
            ab.log_softmax(x, where=hidden)


def test_the_default_device_is_asked_for_each_time(python):
    python(
        """
        import jax, numpy as np
        import arraybridge as ab

        jax.config.update("jax_num_cpu_devices", 2)
        first, second = jax.devices()
        host = np.ones((2, 4), "float32")
        layer, x = ab.to((ab.Linear(4, 4, 0), host), "jax")
        with jax.default_device(second):
            for made in ab.to(host, "jax"), ab.to(x, "jax"), ab.Linear(4, 4, target="jax").weight:
                assert made.device == second and ab.target_of(made) == "jax:cpu:1"
            assert ab.to(host, "jax:cpu:0").device == first
            assert layer(layer(x)).device == (x @ layer.weight).device == second
        with jax.default_device("cpu"):
            assert ab.to(host, "jax").device == first
        assert ab.to(host, "jax").device == layer(x).device == first
        """,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
