import gc
import weakref
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraybridge as ab


@given(st.text() | st.from_regex(r"(numpy|python|)(:[a-z0-9]{0,3}){1,3}", fullmatch=True))
def test_an_unknown_target_says_what_there_is(target):
    with pytest.raises(ab.TargetError, match=r"there are|this machine has"):
        ab.to([1.0], target)


def test_a_huge_target_gets_a_short_error():
    with pytest.raises(ab.TargetError) as caught:
        ab.to([1.0], "x" * 10**6)
    assert len(str(caught.value)) < 400


def test_containers_keep_their_form_and_their_settings():
    Pair = namedtuple("Pair", "ids scale")
    thing = {"pair": Pair([[1, 2]], 0.5), "layers": [ab.RMSNorm(2)], "name": "x", "none": None}
    moved = ab.to(thing, "python", dtype="float64")
    assert type(moved["pair"]) is Pair
    assert (moved["pair"].scale, moved["name"], moved["none"]) == (0.5, "x", None)
    assert ab.to(moved["pair"].ids, "numpy").dtype == "int64"
    assert ab.to(moved["layers"][0].weight, "numpy").dtype == "float64"
    assert thing["pair"].ids == [[1, 2]]
    assert ab.target_of(thing["layers"][0].weight) == "numpy"


def test_a_list_of_numbers_in_a_layer_is_a_setting():
    layer = ab.RMSNorm(2)
    layer.sizes = [1, 2]
    assert ab.to(layer, "numpy").sizes == [1, 2]


def test_a_link_to_a_parent_is_kept():
    parent = ab.Module()
    parent.child = ab.RMSNorm(2)
    parent.child.parent = parent
    moved = ab.to(parent, "python")
    assert moved.child.parent is moved
    assert list(moved.parameters()) == ["child.weight"]


@pytest.mark.parametrize("values", [np.array([300]), np.array([np.nan]), [-1]])
def test_values_that_do_not_fit_an_integer_dtype_raise(values):
    with pytest.raises(OverflowError, match="do not fit uint8"):
        ab.to(values, "numpy", dtype="uint8")


@pytest.mark.parametrize(
    ("thing", "dtype", "words"),
    [
        ("text", None, "not str"),
        ([1.0], "float8", "unknown dtype"),
        ([1j], "float32", "imaginary"),
        (np.array(["a"]), None, "cannot be moved"),
        (ab.RMSNorm(2), "int32", "floating arrays"),
    ],
)
def test_bad_input_is_named(thing, dtype, words):
    with pytest.raises(TypeError, match=words):
        ab.to(thing, "python", dtype=dtype)


def test_a_moved_model_is_freed_with_its_last_reference():
    gc.disable()
    try:
        weight = weakref.ref(ab.to(ab.Linear(2, 2), "numpy", dtype="float64").weight)
        assert weight() is None
    finally:
        gc.enable()
