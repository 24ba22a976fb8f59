"""Dtypes, devices, transfers and compilation on JAX."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import arraybridge as ab
from arraybridge._proofs import judge


def test_float64_follows_the_switch_at_run_time():
    with jax.enable_x64(True):
        x = ab.to(np.array([1.0, 1 + 1e-12]), "jax:cpu")
        ids = ab.to(np.array([2**32 + 1]), "jax:cpu")
        assert np.diff(ab.log_softmax(x)) == pytest.approx(1e-12, rel=1e-3, abs=0)
        assert ab.silu(jnp.arange(2)).dtype == "float64"
    assert ab.silu(jnp.arange(2)).dtype == "float32"
    for narrowing in (
        lambda: ab.to(np.zeros(2), "jax:cpu"),
        lambda: ab.Linear(2, 2, target="jax:cpu", dtype="float64"),
        lambda: ab.softmax(x),
        lambda: ab.embedding(ids, jnp.eye(2)),
    ):
        with pytest.raises(TypeError, match=r"64.*jax_enable_x64"):
            narrowing()


@pytest.mark.parametrize(("chosen", "used"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_products_have_full_precision_unless_the_user_chose(chosen, used):
    def total(x):
        codes, scales = jnp.ones((4, 64), "int8"), jnp.ones((4, 1))
        x = ab.quantized_linear(ab.linear(ab.matmul(x, x), x), codes, scales)
        return ab.attention(x, x, x).sum()

    with jax.default_matmul_precision(chosen):
        program = jax.jit(jax.grad(total)).lower(jnp.ones((4, 4))).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert len(products) > 5
    assert all(f"[{used}, {used}]" in line for line in products)
    assert jax.config.jax_default_matmul_precision is None


def test_an_eager_call_is_one_program_that_compiles_once(caplog):
    x, weight = ab.to((np.ones((3, 41), "float16"), np.ones(41, "float16")), "jax:cpu")
    with jax.log_compiles():
        for _ in range(3):
            ab.rms_norm(x, weight)
    assert sum("Finished XLA compilation" in line for line in caplog.messages) == 1


def test_transfers_share_no_memory():
    host = np.zeros(1 << 16, "float32")
    aligned = host[-host.ctypes.data % 64 // 4 :]  # JAX would use this memory as it is
    x = ab.to(aligned, "jax:cpu")
    aligned += 1
    ab.to(x, "numpy")[:] = 2
    assert not np.asarray(x).any()


def test_a_bad_id_raises_where_it_can_be_read_and_is_nan_where_not():
    table, ids = jnp.eye(3), jnp.array([1, 3, -1])
    with pytest.raises(IndexError, match="-1"):
        jax.jit(lambda table: ab.embedding(ids, table))(table)
    rows = jax.jit(ab.embedding)(ids, table)
    np.testing.assert_array_equal(rows, [[0, 1, 0], [np.nan] * 3, [np.nan] * 3])


def test_synchronize_waits():
    x = ab.matmul(jnp.ones((700, 700)), jnp.ones((700, 700)))
    ab.synchronize("jax:cpu")
    assert x.is_ready()


def test_long_attention_is_right_in_blocks():
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((h, n, 4), "float32") for h, n in [(4, 701), (2, 900), (2, 900)])
    v[0, 850, 1] = np.nan
    mask = rng.random((1, 701, 900)) < 0.9
    result = ab.attention(*ab.to((q, k, v), "jax"), mask=ab.to(mask, "jax"), causal=True)
    settings = {"mask": mask, "causal": True, "scale": 0.5}
    assert judge("attention", (q, k, v), settings, np.asarray(result), strict=True).reason == ""


def test_long_attention_and_its_gradient_never_hold_all_the_scores():
    x = jax.ShapeDtypeStruct((1, 16384, 16), "float32")
    gradient = jax.jit(jax.grad(lambda x: ab.attention(x, x, x, causal=True).sum()))
    assert gradient.lower(x).compile().memory_analysis().temp_size_in_bytes < 16384**2 * 4 / 10


def test_jit_of_a_layer_as_the_first_call_and_several_devices(python):
    python(
        """
        import jax, numpy as np
        import arraybridge as ab

        layer, x = ab.Linear(4, 3, 0), np.ones((2, 4), "float32")
        jax.config.update("jax_num_cpu_devices", 2)  # too late if making a layer started them
        np.testing.assert_allclose(jax.jit(lambda f, x: f(x))(layer, x), layer(x), atol=1e-6)

        first, second = ab.to(layer, "jax:cpu"), ab.to(layer, "jax:cpu:1")
        assert ab.target_of(first.weight) == "jax:cpu:0"
        assert ab.target_of(second(x.tolist())) == "jax:cpu:1"
        assert ab.target_of(ab.to(first, "jax:cpu:1").bias) == "jax:cpu:1"
        empty = ab.to(np.zeros((1, 0, 4), "float32"), "jax:cpu:1")
        assert ab.target_of(ab.attention(ab.to(x[None], "jax:cpu:1"), empty, empty)) == "jax:cpu:1"
        try:
            first(ab.to(x, "jax:cpu:1"))
        except TypeError as error:
            assert "jax:cpu:0" in str(error) and "jax:cpu:1" in str(error)
        else:
            raise AssertionError("two devices were mixed")

        mesh = jax.sharding.Mesh(jax.devices("cpu"), ["rows"])
        result = ab.softmax(first(jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))))
        assert len(result.devices()) == 2 and ab.target_of(result) == "jax"
        assert ab.target_of(ab.to(result, "jax:cpu:1")) == "jax:cpu:1"
        np.testing.assert_allclose(result, ab.softmax(layer(x)), atol=1e-6)
        """,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )


def test_x64_that_was_on_at_first_can_be_turned_off(python):
    python(
        """
        import jax
        import arraybridge as ab

        x = jax.jit(ab.silu)(jax.numpy.ones(2))
        assert x.dtype == "float64"
        jax.config.update("jax_enable_x64", False)
        try:
            ab.silu(x)
        except TypeError as error:
            assert "jax_enable_x64" in str(error)
        else:
            raise AssertionError("float64 was narrowed")
        """,
        env=os.environ | {"JAX_ENABLE_X64": "1"},
    )
