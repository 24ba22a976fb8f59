"""Every elementwise function, for every dtype, on all pairs of awkward values, against NumPy."""

import itertools
import math

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from arraybridge_python import xp

DTYPES = list(xp.__array_namespace_info__().dtypes())
UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor
    imag isfinite isinf isnan log log10 log1p log2 logical_not negative positive real reciprocal
    round sign signbit sin sinh sqrt square tan tanh trunc""".split()  # noqa: SIM905
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
    logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder
    subtract""".split()  # noqa: SIM905
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, -7, -1, 0, 1, 2, 3, 7, 8, 63, 64, high - 1, high]
        return np.array([v for v in values if low <= v], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 1e-9, 0.3, 0.5, 1, 1.5, 2, 3, 89, 710, info.max, np.inf]
    reals = [*sizes, *(-float(size) for size in sizes), np.nan]
    if dtype.kind == "f":
        return np.array(reals, dtype)
    return np.array([complex(*pair) for pair in itertools.product(reals, reals)], dtype)


def both(name, *hosts):
    """Our result and array-api-strict's, or None once both have refused the dtype."""
    ours = [xp.asarray(host) for host in hosts]
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(getattr(strict, name)(*map(strict.asarray, hosts)))
    except TypeError:
        with pytest.raises(TypeError, match=name):
            getattr(xp, name)(*ours)
        return None
    result = getattr(xp, name)(*ours)
    got = np.asarray(result)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    # The list holds just what the dtype can: nothing unrounded, and no int among floats.
    assert repr(result.tolist()) == repr(got.tolist())
    return got, expected


def assert_close(got, expected):
    if got.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    for dtype in DTYPES:
        x = awkward(dtype)
        if results := both(name, x):
            got, expected = results
            if x.dtype.kind == "c":
                # Libraries differ on the rest, and NumPy's log1p and expm1 lose digits near 0.
                tame = np.isin(abs(x.real), [0, 0.5, 1.5, 3]) & np.isin(abs(x.imag), [0.5, 2, 3])
                got, expected = got[tame], expected[tame]
            elif x.dtype.kind == "f":
                zeros = expected == 0
                assert (np.signbit(got[zeros]) == np.signbit(expected[zeros])).all()
            assert_close(got, expected)


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    for dtype in DTYPES:
        x = y = awkward(dtype)
        if "shift" in name or (name == "pow" and x.dtype.kind == "i"):
            y = abs(y[y.real >= 0]).astype(dtype)
        elif x.dtype.kind == "c":
            both(name, x[::7, None], y[::11])  # nothing raises
            x = y = np.array([1.5, -1 + 0.5j, 1j, 0.25 - 1j], dtype)
        elif x.dtype.kind == "f" and name == "floor_divide":
            x = y = x[~np.isinf(x)]  # NumPy departs from the standard here; see below
        if results := both(name, x[:, None], y):
            if name == "nextafter":
                assert repr(results[0].tolist()) == repr(results[1].tolist())
            elif name == "logaddexp":  # its sum can cancel, so NumPy's float32 is too rough
                results = results[0], both(name, x[:, None].astype(float), y.astype(float))[1]
            assert_close(*results)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(math.inf, 2.0, math.inf), (1.0, -math.inf, -0.0), (-1.0, 0.0, -math.inf)],
)
def test_floor_division_of_infinities(x, y, expected):
    assert repr(float(xp.asarray(x) // y)) == repr(expected)


@pytest.mark.parametrize("name", ["exp", "sinh", "cosh", "sin", "cos", "expm1"])
def test_one_part_of_a_complex_result_overflows_alone(name):
    z = np.array([711 + 1e-9j, -711 + 1e-9j, 1e-9 + 711j, 1e-9 - 711j])
    got, expected = both(name, z)
    if name == "expm1":  # NumPy's own overflows in both parts
        expected = both("exp", z)[1] - 1
    np.testing.assert_allclose(got.real, expected.real, rtol=1e-12)
    np.testing.assert_allclose(got.imag, expected.imag, rtol=1e-12)


def test_complex_log1p_and_expm1_keep_small_digits():
    z = 1e-20 + 2e-20j
    for function in xp.log1p, xp.expm1:
        assert complex(function(xp.asarray(z))) == pytest.approx(z, rel=1e-15, abs=0)


def test_promotion_is_the_standards():
    scalars = [True, 1, 1.0, 1j]
    for first, second in itertools.product(DTYPES, DTYPES + scalars):
        pair = lambda ns: [getattr(ns, d) if d in DTYPES else d for d in (first, second)]  # noqa: B023, E731
        try:
            expected = strict.result_type(*pair(strict))
        except TypeError:
            with pytest.raises(TypeError, match="astype"):
                xp.result_type(*pair(xp))
        else:
            assert getattr(strict, xp.result_type(*pair(xp)).name) == expected


@quick
@given(st.data(), st.sampled_from(DTYPES[:-2]), st.sampled_from(DTYPES))
def test_astype(data, source, target):
    truncates = source.startswith("float") and "int" in target
    elements = st.floats(0, 127, width=32) if truncates else None
    x = data.draw(hnp.arrays(source, 5, elements=elements))
    with np.errstate(all="ignore"):
        expected = x.astype(target)
    assert repr(xp.astype(xp.asarray(x), getattr(xp, target)).tolist()) == repr(expected.tolist())


def test_large_integers_round_to_float32_once():
    x = xp.asarray([2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**60 + 2**36])
    assert xp.astype(x, xp.float32).tolist() == [2**60 + 2**37, -(2**60) - 2**37, 2**60]


def test_clip():
    x = xp.asarray([-128, 0, 127], dtype=xp.int8)
    assert xp.clip(x, -1000, 5).tolist() == [-128, 0, 5]
    assert xp.clip(x, max=1000).tolist() == x.tolist()
    clipped = xp.clip(xp.asarray([math.nan, 3.0, 3.0]), 0, xp.asarray([1.0, 1.0, math.nan]))
    assert repr(clipped.tolist()) == "[nan, 1.0, nan]"
