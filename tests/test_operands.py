import array_api_strict as xp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraybridge as ab

NUMERIC = list(np.__array_namespace_info__().dtypes(kind="numeric"))


@given(st.sampled_from(NUMERIC), st.sampled_from(NUMERIC))
def test_matmul_promotes_as_the_standard_says(first, second):
    a, b = np.ones((2, 2), first), np.ones((2, 2), second)
    integers = [name for name in (first, second) if "int" in name]
    if len(integers) == 1:
        assert ab.matmul(a, b).dtype == ({first, second} - set(integers)).pop()
        return
    try:
        expected = xp.result_type(getattr(xp, first), getattr(xp, second))
    except TypeError:
        with pytest.raises(TypeError, match="no integer dtype holds both"):
            ab.matmul(a, b)
    else:
        assert getattr(xp, ab.matmul(a, b).dtype.name) == expected


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ab.softmax(None), TypeError, "x must be an array or a list, not NoneType"),
        (lambda: ab.softmax("abc"), TypeError, "not str"),
        (lambda: ab.linear(np.ones(2), None), TypeError, "weight must be an array"),
        (lambda: ab.silu(np.ones(2, complex)), TypeError, "has dtype complex128"),
        (lambda: ab.silu(np.array(["a"])), TypeError, "must be real numbers"),
        (lambda: ab.softmax([1.0], axis=0.5), TypeError, "axis must be an integer"),
        (lambda: ab.softmax([1.0], axis=(0, -1)), ab.ShapeError, "different axes"),
        (lambda: ab.rms_norm([1.0], eps=-1), ValueError, "at least 0"),
        (lambda: ab.rms_norm([1.0], eps=float("nan")), ValueError, "finite"),
        (lambda: ab.gelu([1.0], approximate="none"), TypeError, "True or False"),
        (lambda: ab.rope([[1.0, 2.0]], [0], base=0), ValueError, "base"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_list_that_contains_itself_is_refused():
    endless = []
    endless += [endless, endless]
    for call in (ab.softmax, lambda x: ab.to(x, "numpy")):
        with pytest.raises(ValueError, match="64"):
            call(endless)


def test_integers_past_int64_in_a_floating_operation_are_floats():
    assert ab.softmax([2**70, 0]) == [1.0, 0.0]
    with pytest.raises(OverflowError):
        ab.matmul([[2**70]], [[1]])


def test_an_array_with_no_plugin_runs_on_its_own_device():
    x = xp.asarray([1000.0, 1000.0], device=xp.Device("device1"))
    result = ab.softmax(x, where=[True, True])
    assert result.device == x.device
    assert ab.to(result, "numpy").tolist() == [0.5, 0.5]
    assert ab.explain(ab.softmax, x) == "softmax on array_api_strict:device1: portable"


def test_the_callers_numpy_error_state_is_neither_used_nor_changed():
    with np.errstate(all="raise"):
        assert ab.softmax(np.float32([0, -200])).tolist() == [1, 0]
        assert np.isnan(ab.matmul(np.full((2, 2), np.inf), np.zeros((2, 2)))).all()
        assert np.geterr()["under"] == "raise"
