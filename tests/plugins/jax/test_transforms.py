"""jax.grad, jax.jit, jax.vmap and jax.export through every operation and layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import arraybridge as ab

rng = np.random.default_rng(0)
draw = rng.standard_normal
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
IDS, CODES = np.array([2, 0, 2]), rng.integers(-127, 127, (2, 64), np.int8)
X = draw((3, 4))
X[0, 0] = 0  # where the formulas of the activations change branch


def beside(x, constant):
    return ab.namespace(x).asarray(constant)


def visible_log_softmax(x):
    return ab.namespace(x).where(MASK, ab.log_softmax(x, where=beside(x, MASK)), 0)


def decode(x):
    x, xp = x[None], ab.namespace(x)
    first, cache = ab.KVCache(4).attend(*[x[:, :2]] * 3, keep=beside(x, [False, True]))
    return xp.concat([first, cache.attend(*[x[:, 2:]] * 3)[0]], axis=1)


def layers():
    lora = ab.LoRA(ab.Linear(4, 4, 0), 2, 1)
    lora.up += 0.3
    table, quantized = ab.Embedding(3, 4, 2), ab.quantize(ab.Linear(4, 4, 3), 4)
    every = [ab.LayerNorm(4), lora, ab.RMSNorm(4), quantized, ab.Linear(4, 2, 4)]
    return ab.to((table, every), "numpy", dtype="float64")


def through(x, table, every):
    x = x + table(IDS.tolist())
    for layer in every:
        x = layer(x)
    return x


# Each function takes X and then these.
CASES = {
    "matmul": (ab.matmul, draw((4, 2))),
    "linear": (ab.linear, draw((4, 2)), draw(2)),
    "quantized_linear": (
        lambda x, *rest: ab.quantized_linear(x, beside(x, CODES), *rest), draw((2, 1)), draw(2),
    ),
    "softmax": (lambda x: ab.softmax(x, where=beside(x, MASK)) + ab.softmax(x, (0, 1)),),
    "log_softmax": (visible_log_softmax,),
    "layer_norm": (ab.layer_norm, draw(4), draw(4)),
    "rms_norm": (ab.rms_norm, draw(4)),
    "gelu": (lambda x: ab.gelu(x) + 2 * ab.gelu(x, approximate=True),),
    "silu": (ab.silu,),
    "embedding": (lambda table: ab.embedding(beside(table, IDS), table),),
    "rope": (lambda x, at: ab.rope(ab.rope(x, at), at, interleaved=True), draw(3)),
    "attention": (
        lambda q, k, v: ab.attention(q, k, v, mask=beside(q, MASK), causal=True),
        draw((4, 4)), draw((4, 2)),
    ),
    "KVCache": (decode,),
    "layers": (through, *layers()),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_batched_compiled_gradients_match_finite_differences_on_numpy(name):
    function, *rest = CASES[name]
    batch = np.stack([X, 2 * X[::-1]])
    weights = np.random.default_rng(1).standard_normal(function(X, *rest).shape)

    def loss(*args):
        return (function(*args) * weights).sum()

    with jax.enable_x64(True):
        gradient = jax.value_and_grad(lambda args: loss(*args), allow_int=True)
        values, gradients = jax.jit(jax.vmap(lambda x, rest: gradient((x, *rest)), (0, None)))(
            batch, rest
        )
    for row, x in enumerate(batch):
        args = jax.tree.map(np.copy, (x, *rest))
        assert float(np.asarray(values)[row]) == pytest.approx(loss(*args), rel=1e-12)
        for array, got in zip(jax.tree.leaves(args), jax.tree.leaves(gradients), strict=True):
            if array.dtype.kind == "f":
                expected = finite_differences(lambda args=args: loss(*args), array)
                np.testing.assert_allclose(np.asarray(got)[row], expected, rtol=1e-6, atol=1e-6)


def finite_differences(loss, array, step=1e-6):
    slopes = np.empty_like(array)
    for index, value in np.ndenumerate(array.copy()):
        array[index] = value + step
        above = loss()
        array[index] = value - step
        slopes[index] = (above - loss()) / (2 * step)
        array[index] = value
    return slopes


@pytest.mark.parametrize("options", [{}, {"window": 300, "softcap": 2.0, "bias": [0.5]}])
def test_the_gradient_of_long_attention_in_one_direction(options):
    x, direction, weights = draw((3, 1, 1501, 2))

    def loss(x):
        return (ab.attention(x, x, x, causal=True, **options) * weights).sum()

    with jax.enable_x64(True):
        slope = np.vdot(jax.jit(jax.grad(loss))(x), direction)
    expected = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert slope == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_expert_linear_makes_no_copy_of_the_weights(dtype):
    shapes = ((500, 128), "float32"), ((64, 128, 512), dtype), ((500,), "int32")
    program = jax.jit(ab.expert_linear).lower(*[jax.ShapeDtypeStruct(*x) for x in shapes]).compile()
    assert program.memory_analysis().temp_size_in_bytes < 64 * 128 * 512


def test_gradients_at_awkward_values():
    def gradient(function, x):
        return np.asarray(jax.jit(jax.grad(lambda x: function(x)[0]))(np.float32(x)))

    assert gradient(ab.silu, [-100]) == pytest.approx([0], abs=1e-30)
    hidden = gradient(lambda x: ab.softmax(x, where=[True, True, False]), [0, 0, np.nan])
    assert hidden == pytest.approx([0.25, -0.25, 0])
    assert gradient(ab.rms_norm, [0, 0]) == pytest.approx([1000, 0], rel=1e-5)
    assert gradient(ab.layer_norm, [7, 7]) == pytest.approx([158.114, -158.114], rel=1e-5)
    assert gradient(ab.rms_norm, [1e25, 1e25]) == pytest.approx([5e-26, -5e-26], rel=1e-4, abs=0)


def test_export_with_symbolic_batch_and_sequence():
    def model(ids, table, norm, linear):
        x = ab.split_heads(ab.gelu(linear(norm(table(ids)))), 2)
        x = ab.rope(x, ab.namespace(x).arange(ids.shape[1]))
        x = ab.merge_heads(ab.attention(x, x[:, :1], x[:, :1], causal=True))
        x = ab.expert_linear(x, ab.namespace(x).stack([linear.weight] * 5), ids)
        x = x + ab.top_k(x, 1)[0] * ab.cross_entropy(x, ids % 4)[..., None]
        ab.assert_shape(x, ids.shape[0], None, 4)
        return ab.log_softmax(ab.silu(ab.rms_norm(x)), 1)

    parts = ab.Embedding(5, 4, 0), ab.LayerNorm(4), ab.Linear(4, 4, 1)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, seq"), "int32")
    on_jax = ab.to(parts, "jax:cpu")
    exported = jax.export.export(jax.jit(lambda ids: model(ids, *on_jax)))(shape)
    for ids in np.int32([[4]]), np.int32([[0, 3, 1], [2, 2, 4]]):
        np.testing.assert_allclose(exported.call(ids), model(ids, *parts), atol=1e-5)


def test_a_cache_compiles_once_for_all_steps_and_never_overflows_quietly(caplog):
    x = draw((2, 2, 6, 4)).astype("float32")
    expected = ab.attention(x, x, x, causal=True)
    step = jax.jit(lambda cache, x: cache.attend(x, x, x))
    _, cache = step(ab.KVCache(5), x[..., :2, :])
    results = []
    with jax.log_compiles():
        for i in (2, 3, 4, 5, 5):
            result, cache = step(cache, x[..., i : i + 1, :])
            results.append(result)
    assert sum("Finished XLA compilation" in line for line in caplog.messages) == 1
    np.testing.assert_allclose(np.concatenate(results[:3], -2), expected[..., 2:5, :], atol=1e-5)
    assert np.isnan(results[3:]).all()
    with pytest.raises(IndexError, match="capacity of 5"):
        cache.attend(*[jnp.asarray(x[..., :1, :])] * 3)


def test_a_cache_is_the_carry_of_a_scan():
    x = draw((2, 4, 4)).astype("float32")

    @jax.jit
    def run(x):
        _, empty = ab.KVCache(4).attend(*[x[:, :0]] * 3)
        tokens = x.swapaxes(0, 1)[:, :, None]
        return jax.lax.scan(lambda cache, t: cache.attend(t, t, t)[::-1], empty, tokens)[1]

    results = np.asarray(run(x))[:, :, 0].swapaxes(0, 1)
    np.testing.assert_allclose(results, ab.attention(x, x, x, causal=True), atol=1e-5)
