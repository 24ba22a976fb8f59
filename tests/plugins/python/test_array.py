"""Making arrays, moving them, and what bad input is told."""

import copy
import functools
import pickle
import re
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import arraybridge as ab
from arraybridge_python import xp

DTYPES = list(xp.__array_namespace_info__().dtypes())
X = xp.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


def test_namespace_has_every_name_of_the_standard():
    extras = ("linalg", "fft", "Device", "DType", "ArrayAPIStrictFlags", "__version__")
    names = [name for name in strict.__all__ if name not in extras and "strict" not in name]
    assert len(names) > 150
    assert [name for name in names if not hasattr(xp, name)] == []


def test_only_transfers_use_numpy():
    imports = re.compile(r"^\s*(import|from) numpy", re.MULTILINE)
    files = Path(xp.__file__).parents[1].rglob("*.py")
    assert [file.name for file in files if imports.search(file.read_text())] == ["_host.py"]


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_round_trips(dtype, data):
    host = data.draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))).T
    x = xp.asarray(host.astype(host.dtype.newbyteorder()))
    assert repr(x.tolist()) == repr(host.tolist())
    trips = [x, np.from_dlpack(x), xp.from_dlpack(host), pickle.loads(pickle.dumps(x))]
    if host.size:
        trips.append(xp.asarray(host.tolist(), dtype=x.dtype))
    for trip in trips:
        np.testing.assert_array_equal(np.asarray(trip), host, strict=True)
    assert pickle.loads(pickle.dumps(x)).dtype is x.dtype


@pytest.mark.parametrize(
    ("nested", "shown"),
    [
        ([True, False], "Array([True, False], dtype=bool)"),
        ([True, 2], "Array([1, 2], dtype=int64)"),
        (((1, 2.5), [True, 0]), "Array([[1.0, 2.5], [1.0, 0.0]], dtype=float64)"),
        ([1, 2j], "Array([(1+0j), 2j], dtype=complex128)"),
        ([np.float32(0.5), np.int8(3), np.True_], "Array([0.5, 3.0, 1.0], dtype=float64)"),
        ([np.float64(0.5), X[0, 0]], "Array([0.5, 1.0], dtype=float64)"),
        ([2**70, 0.5], f"Array([{2.0**70}, 0.5], dtype=float64)"),
        ([[], []], "Array(shape=(2, 0), dtype=float64)"),
        (3, "Array(3, dtype=int64)"),
    ],
)
def test_lists(nested, shown):
    assert repr(xp.asarray(nested)) == shown


def test_arrays_share_nothing_with_lists_or_copies():
    items = [1.0, 2.0]
    x = xp.asarray(items)
    others = [x.tolist(), copy.copy(x), xp.asarray(x, copy=True), xp.astype(x, x.dtype), x[:], +x]
    x += 1
    assert x.tolist() == [2.0, 3.0]
    assert all(list(map(float, other)) == [1.0, 2.0] for other in [items, *others])


def test_assigning_an_array_to_itself_reversed():
    x = xp.arange(4)
    x[::-1] = x
    assert x.tolist() == [3, 2, 1, 0]


def test_a_numpy_scalar_acts_as_a_python_number():
    x = xp.ones(1, dtype=xp.float32)
    assert repr(np.float64(2) * x + np.int8(1)) == "Array([3.0], dtype=float32)"


def looped():
    loop = []
    loop += [loop, loop]
    return loop


def nest(depth, width=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), 0)


def test_the_deepest_nesting_works():
    assert xp.asarray(nest(64)).tolist() == nest(64)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xp.asarray([[1, 2, 3], [1, 2]]), ab.ShapeError, "2 items, but row [0] has 3"),
        (lambda: xp.asarray([[[1], [2]], [[3], []]]), ab.ShapeError, "row [1][1] has 0 items"),
        (lambda: xp.asarray([[1], 2]), ab.ShapeError, "item [1] is a number, but row [0]"),
        (lambda: xp.asarray([1, [2]]), ab.ShapeError, "row [1] has 1 item, but item [0]"),
        (lambda: xp.asarray([1, looped()]), ab.ShapeError, "row [1] has 2 items"),
        (lambda: xp.asarray(looped()), ab.ShapeError, "contains itself"),
        (lambda: xp.asarray(nest(65)), ab.ShapeError, "64 levels"),
        (lambda: xp.asarray(nest(50, 2)), ab.ShapeError, "too large"),
        (lambda: xp.asarray([[1, 2], [3, "4"]]), TypeError, "item [1][1] is '4'"),
        (lambda: xp.asarray([[1, 2], "34"]), TypeError, "item [1] is '34'"),
        (lambda: xp.asarray([None]), TypeError, "item [0] is None"),
        (lambda: xp.asarray([np.timedelta64(1, "ns")]), TypeError, "item [0]"),
        (lambda: xp.asarray([np.ones(2)]), TypeError, "stack"),
        (lambda: xp.asarray([2**63]), OverflowError, "does not fit int64"),
        (lambda: xp.asarray([-1], dtype=xp.uint8), OverflowError, "holds 0 to 255"),
        (lambda: xp.asarray([np.nan], dtype=xp.int8), OverflowError, "nan does not fit"),
        (lambda: xp.asarray([1j], dtype=xp.float64), TypeError, "complex"),
        (lambda: xp.asarray(np.ones(1, "float16")), TypeError, "no dtype float16"),
        (lambda: xp.asarray(np.ma.masked_all(1)), TypeError, "mask"),
        (lambda: xp.asarray([1], copy=False), ValueError, "must copy"),
        (lambda: xp.zeros(1, dtype="float32"), TypeError, "xp.float32"),
        (lambda: xp.zeros(1, device="cuda"), ValueError, "'cpu'"),
        (lambda: xp.zeros((2**20, 2**20)), ab.ShapeError, "too large"),
        (lambda: xp.zeros(-1), ab.ShapeError, "negative"),
        (lambda: X + X.T, ab.ShapeError, "(2, 3) and (3, 2)"),
        (lambda: X @ X, ab.ShapeError, "(2, 3) and (2, 3)"),
        (lambda: X == [1.0, 2.0, 3.0], TypeError, "not list"),
        (lambda: np.ones(3) + X, TypeError, "not ndarray"),
        (lambda: xp.exp(xp.arange(2)), TypeError, "not int64"),
        (lambda: xp.exp([1.0]), TypeError, "asarray"),
        (lambda: xp.arange(2) ** -1, ValueError, "no power -1"),
        (lambda: xp.reshape(X, (4, -1)), ab.ShapeError, "6 items"),
        (lambda: xp.concat([X, X.T]), ab.ShapeError, "differ"),
        (lambda: xp.sum(X, axis=2), IndexError, "axis 2"),
        (lambda: xp.max(X[:0]), ab.ShapeError, "empty axis"),
        (lambda: X[2], IndexError, "index 2"),
        (lambda: X[0, 0, 0], IndexError, "too many"),
        (lambda: X[0.5], IndexError, "not float"),
        (lambda: X[[True]], IndexError, "mask of shape (1,)"),
        (lambda: bool(X), TypeError, "(2, 3)"),
        (lambda: xp.arange(2).__setitem__(0, 0.5), TypeError, "astype"),
        (lambda: xp.ones(3).__iadd__(X), ab.ShapeError, "in place"),
    ],
)  # fmt: skip
def test_bad_input(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()
