"""Each compiled path against the reference, between guard pages, at any size."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("numba")

from arraybridge_numba import _numpy
from plugins.numba.guarded import LAYOUTS, check, laid_out, run

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
seeds, layouts = st.integers(0, 2**32), st.sampled_from(LAYOUTS)
examples = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def drawer(seed, dtype=F32):
    rng = np.random.default_rng(seed)

    def draw(*shape, layout="plain", dtype=dtype, scale=1.0):
        values = rng.standard_normal(shape) * scale
        return laid_out(values > -0.5 if dtype is bool else values.astype(dtype), layout)

    return draw


shapes = st.lists(st.sampled_from([1, 2, 3, 8, 13, 33, 70]), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("op", "dtype", "masked"),
    [("softmax", F32, False), ("softmax", BF16, True), ("log_softmax", F64, True)],
)
@examples
@given(seeds, shapes, layouts, layouts, st.data())
def test_softmax_over_any_axes(op, dtype, masked, seed, shape, layout, mask_layout, data):
    draw = drawer(seed, dtype)
    axes = sorted(data.draw(st.sets(st.integers(-len(shape), -1), min_size=1)))
    where = None
    if masked:
        sizes = [data.draw(st.sampled_from([n, 1])) for n in shape]
        where = draw(*sizes[data.draw(st.integers(0, len(shape) - 1)) :], dtype=bool)
        where = laid_out(where, mask_layout)
    x = draw(*shape, layout=layout, scale=8)
    check(op, x, tuple(axes) if axes[1:] else axes[0], where=where)


@pytest.mark.parametrize("shape", [(1, 300_001), (3, 4097), (16, 9000), (2000, 10), (5000, 3)])
def test_softmax_of_long_and_narrow_rows(shape):
    x = drawer(0)(*shape, scale=30)
    x[0, : shape[1] * 2 // 3] = -np.inf
    check("softmax", x, -1, where=None)
    x[-1, -1] = np.nan
    check("softmax", x, -1, where=None)
    check("softmax", x.T.copy(), -2, where=None)


@pytest.mark.parametrize("dtype", [F32, F64, F16])
@examples
@given(seeds, shapes, layouts, layouts)
def test_norms(dtype, seed, shape, layout, weight_layout):
    draw = drawer(seed, dtype)
    x, weight = draw(*shape, layout=layout, scale=100), draw(shape[-1], layout=weight_layout)
    check("layer_norm", x, weight, draw(shape[-1]), eps=1e-5)
    check("rms_norm", x, weight, eps=1e-6)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("width", [5, 700, 9001])
def test_norms_of_every_magnitude(dtype, width):
    info, noise = np.finfo(dtype), drawer(1, F64)(width).clip(-3, 3) / 4
    outliers = np.where(np.arange(width) < 8, 1, noise * 1e-3)
    shapes = [noise, outliers, 0.9 + noise * 8 * info.eps, np.ones(width), np.linspace(0, 1, width)]
    sizes = [info.max, info.max**0.5, 1e8, 1, info.tiny**0.5, info.tiny * 1e4, 0, np.nan]
    x = np.array([shape * size for shape in shapes for size in sizes], dtype)
    for eps in (0.0, 1e-5):
        check("layer_norm", x, None, None, eps=eps)
        check("rms_norm", x, None, eps=eps)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64])
def test_activations_over_the_whole_range(dtype):
    bits = np.arange(0, 1 << 16, 3, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        x = bits.view(F16 if dtype is F16 else BF16).astype(dtype)
    for op in ("silu", "sigmoid", "relu"):
        check(op, x)
    check("gelu", x, approximate=False)
    check("gelu", x, approximate=True)


@examples
@given(seeds, shapes, layouts)
def test_activations_in_any_layout(seed, shape, layout):
    check("silu", drawer(seed)(*shape, layout=layout))


@pytest.mark.parametrize(
    ("dtype", "positions", "interleaved"),
    [(F32, np.int64, False), (F64, F64, True), (BF16, np.uint8, True)],
)
@examples
@given(seeds, shapes, st.sampled_from([2, 6, 64, 70]), layouts, st.booleans())
def test_rope(dtype, positions, interleaved, seed, shape, width, layout, shared):
    x = drawer(seed, dtype)(*shape[-2:], width, layout=layout)
    places = np.random.default_rng(seed).integers(0, 100_000, x.shape[-2 if shared else 0 : -1])
    check("rope", x, places.astype(positions), base=10_000.0, interleaved=interleaved)


inner, outer = st.sampled_from([1, 7, 64, 333, 1500]), st.sampled_from([1, 5, 48, 131])


@pytest.mark.parametrize(
    ("dtype", "stored", "rows"),
    [(F32, BF16, [1, 2, 3, 16, 17, 70]), (F64, F64, [1, 8, 40]), (F16, F16, [4, 40])],
)
@examples
@given(seeds, inner, outer, layouts, layouts, st.booleans(), st.data())
def test_linear(dtype, stored, rows, seed, k, n, layout, weight_layout, by_output, data):
    draw = drawer(seed, dtype)
    x = draw(data.draw(st.sampled_from(rows)), k, layout=layout)
    weight = draw(*((n, k) if by_output else (k, n)), dtype=stored, layout=weight_layout)
    arguments = x, weight.T if by_output else weight, draw(n)
    if dtype is not F64 or run("linear", *arguments) is not None:
        check("linear", *arguments)


@pytest.mark.parametrize("layout", ["plain", "sliced", "transposed"])
def test_many_rows_against_one_column(layout):
    draw = drawer(6)
    x = draw(301, 77, layout=layout)
    check("linear", x, draw(77, 1), draw(1))
    check("matmul", x, draw(77))
    check("matmul", x[None], draw(1, 1, 77, 1))


@pytest.mark.parametrize(
    ("a", "b"), [((9000,), (9000,)), ((1, 3), (3, 9000)), ((90, 99), (99, 90))]
)
def test_blas_keeps_the_products_that_it_does_better(a, b):
    operands = np.ones(a, F32, "F"), np.ones(b, F32, "F")
    assert run("matmul", *operands) is None
    check("matmul", *[x.astype(F16) for x in operands])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 20])
def test_long_sums_of_one_sign_stay_accurate(rows, order):
    x, weight = np.full((rows, 200_000), 0.1, F32), np.full((200_000, 9), 0.1, F32, order)
    check("linear", x, weight, None)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((40,), (3, 40, 9)),
        ((3, 20, 40), (40,)),
        ((2, 1, 20, 40), (3, 40, 30)),
        ((2, 10, 40), (1, 1, 40, 30)),
    ],
)
def test_matmul_broadcasts(a, b):
    draw = drawer(2)
    check("matmul", draw(*a), draw(*b, layout="sliced"))


def test_matmul_leaves_integers_to_the_library():
    assert run("matmul", *np.ones((2, 9, 9), int)) is None


def quantized(seed, k, n, bits):
    rng, group = np.random.default_rng(seed), 64 if bits == 8 else 32
    groups = -(-k // group)
    codes = rng.integers(0, 256, (n, groups * group * bits // 8), np.uint8)
    return codes.view(np.int8) if bits == 8 else codes, rng.standard_normal((n, groups), F32)


@pytest.mark.parametrize("bits", [8, 4])
@examples
@given(seeds, st.sampled_from([1, 7, 30]), inner, outer, layouts)
def test_quantized_linear(bits, seed, rows, k, n, layout):
    codes, scales = (laid_out(x, layout) for x in quantized(seed, k, n, bits))
    check("quantized_linear", drawer(seed)(rows, k), codes, scales, None)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_small_scales_under_huge_inputs_do_not_overflow(dtype, bits):
    codes, scales = quantized(3, 128, 9, bits)
    x = np.full((1, 128), float(ml_dtypes.finfo(dtype).max) / 3, dtype)
    result = check("quantized_linear", x, codes, scales / 1e9, None)
    assert np.isfinite(result).all()


@pytest.mark.parametrize(("dtype", "masked"), [(F32, False), (F32, True), (BF16, False)])
@examples
@given(seeds, st.sampled_from([1, 2, 50]), st.sampled_from([1, 9, 200]), layouts, st.data())
def test_attention(dtype, masked, seed, queries, keys, layout, data):
    draw = drawer(seed, dtype)
    heads, shared = data.draw(st.sampled_from([(1, 1), (6, 2), (3, 3)]))
    width, value_width = data.draw(st.sampled_from([(64, 64), (5, 70), (20, 1)]))
    q = draw(2, heads, queries, width, layout=layout)
    k, v = (draw(2, shared, keys, n, layout=layout) for n in (width, value_width))
    sizes = [data.draw(st.sampled_from([n, 1])) for n in (2, heads, queries, keys)]
    mask = draw(*sizes, dtype=bool, layout=layout) if masked else None
    check("attention", q, k, v, mask=mask, causal=data.draw(st.booleans()), scale=0.4)


@pytest.mark.parametrize("queries", [1, 50])
def test_attention_repairs_hidden_nan_and_huge_values(queries):
    draw = drawer(4)
    q, k, v = draw(2, queries, 8), draw(2, 150, 8), draw(2, 150, 8)
    k[:, 3], v[:, 140], mask = np.nan, np.inf, np.ones((1, 1, 150), bool)
    mask[..., [3, 140]] = False
    assert np.isfinite(check("attention", q, k, v, mask=mask, causal=True, scale=1.0)).all()
    k, v = np.zeros_like(k), np.full_like(v, 1e38)
    assert np.isfinite(check("attention", q, k, v, mask=mask, causal=True, scale=1.0)).all()


@pytest.mark.parametrize(
    ("vector_bytes", "registers", "cores"),
    [(64, 32, 7), (32, 16, 4), (16, 32, 3)],
    ids=["AVX-512", "AVX2", "NEON"],
)
def test_other_vector_widths_and_core_counts(vector_bytes, registers, cores, monkeypatch):
    """LLVM fits any width to this processor, so the code for the others runs here too."""
    library = _numpy.NumPy()
    library.team = team = library.new_team()
    team.machine, team.cores = (
        team.machine._replace(vector_bytes=vector_bytes, registers=registers),
        cores,
    )
    monkeypatch.setattr(_numpy, "library", library)
    draw = drawer(5)
    check("softmax", draw(500, 101), -1, where=draw(101, dtype=bool))
    check("layer_norm", draw(5, 9001), None, None, eps=1e-5)
    windows = {"stride": (1, 1), "padding": (1, 1)}
    x, weight = draw(2, 40, 13, 9), draw(21, 40, 3, 3)
    check("conv", x, weight, None, **windows, dilation=(1, 1), groups=1)
    check("max_pool", x, (3, 3), **windows | {"stride": (2, 2)})
    check("rope", draw(3, 50, 70), np.arange(50), base=1e4, interleaved=True)
    for rows, order in itertools.product((1, 50), "CF"):
        check("linear", draw(rows, 701), np.asarray(draw(701, 203), order=order), None)
    check("quantized_linear", draw(1, 701), *quantized(5, 701, 203, 4), None)
    for queries in (1, 70):
        q, k, v = draw(6, queries, 40), draw(2, 201, 40), draw(2, 201, 50)
        check("attention", q, k, v, mask=None, causal=True, scale=0.1)
