"""A target cannot excuse itself, and a report says what it did not judge."""

import sys
import threading
from collections import deque
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab
from crosscheck.models import toy_llama

PAIR = ["numpy", "torch:cpu"]
X = np.random.default_rng(0).standard_normal((16, 32)).astype(np.float32)
LAYER = ab.Linear(32, 32, 0)
ORDERS = list(permutations([*PAIR, "jax:cpu"], 2))


def scaled_on(target, dtypes, factor):
    def fn(layer, x):
        y = ab.silu(layer(x))
        wrong = ab.target_of(x) == target and str(x.dtype).removeprefix("torch.") in dtypes
        return ab.namespace(y).astype(y * factor, y.dtype) if wrong else y

    return fn


@pytest.mark.parametrize("targets", ORDERS, ids="-".join)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sign_flipped_in_one_dtype_fails_on_either_side(targets, dtype):
    args = ab.to((LAYER, X), "numpy", dtype=dtype)
    for suspect in targets:
        report = ab.crosscheck(scaled_on(suspect, [dtype], -1), *args, targets=targets)
        assert [failure.op for failure in report.failures] == ["drift"], suspect


@pytest.mark.parametrize("targets", [PAIR, PAIR[::-1]], ids="-".join)
@pytest.mark.parametrize("dtypes", [["float32"], ["float32", "float16"]], ids="-".join)
def test_a_small_error_is_not_excused_by_a_right_answer_in_float64(targets, dtypes):
    for suspect in targets:
        report = ab.crosscheck(scaled_on(suspect, dtypes, 1.002), LAYER, X, targets=targets)
        assert [failure.target for failure in report.failures] == ["torch:cpu"], suspect


@pytest.mark.parametrize("factor", [0.95, 1.05])
def test_five_percent_between_operations_fails_in_bfloat16(factor):
    def fn(layer, x):
        y = ab.silu(layer(ab.rms_norm(x)))
        return layer(y * factor if ab.target_of(x) == "torch:cpu" else y)

    assert not ab.crosscheck(fn, *ab.to((LAYER, X), "numpy", dtype="bfloat16"), targets=PAIR).ok


def test_an_operation_in_half_precision_does_not_loosen_its_own_target():
    def fn(x):
        return ab.silu(x.bfloat16()).float() if ab.target_of(x) == "torch:cpu" else ab.silu(x)

    assert not ab.crosscheck(fn, X, targets=PAIR).ok


@pytest.mark.parametrize("suspect", PAIR)
def test_a_target_is_not_excused_by_its_own_randomness(suspect):
    rng = np.random.default_rng(0)

    def fn(x):
        return ab.silu(x) * (1 + rng.random() if ab.target_of(x) == suspect else 1)

    assert not ab.crosscheck(fn, X, targets=PAIR).ok
    assert not ab.crosscheck(fn, X, targets=PAIR[::-1]).ok


@pytest.mark.parametrize("length", [4096, 32767])
def test_long_sums_of_constants_raise_no_alarm(length):
    x, w = np.full((1, length), 1.1, np.float32), np.full((length, 1), 1.1, np.float32)
    report = ab.crosscheck(lambda x, w: x @ w, x, w, targets=[*PAIR, "jax:cpu"])
    assert report.ok, report


class Plain:
    def __init__(self, y):
        self.y, self.myself = y, self


@pytest.mark.parametrize("holder", [Plain, lambda y: SimpleNamespace(y=y), lambda y: deque([y])])
def test_results_in_any_holder_are_compared(holder):
    def fn(x, bug):
        return holder(ab.silu(x) + (bug and ab.target_of(x) == "torch:cpu"))

    assert ab.crosscheck(fn, X, False, targets=PAIR).ok
    assert not ab.crosscheck(fn, X, True, targets=PAIR).ok


def test_the_report_names_what_it_could_not_compare():
    report = ab.crosscheck(lambda x: (ab.silu(x), iter([x])), X, targets=PAIR)
    assert "not compared: result[1] (list_iterator)" in str(report)


def test_operations_in_the_functions_own_threads_are_judged(plant):
    def fn(x):
        thread = threading.Thread(target=ab.silu, args=(x,))
        thread.start()
        thread.join()
        return ab.gelu(x)

    with plant(silu=lambda x: x * 1):
        report = ab.crosscheck(fn, X, targets="numpy")
    assert [failure.op for failure in report.failures] == ["silu"]


def python_calls(fn, *args):
    count = 0

    def tick(frame, event, arg):
        nonlocal count
        count += 1

    sys.setprofile(tick)
    try:
        fn(*args)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("tool", ["crosscheck", "record"])
def test_the_work_is_linear_in_the_layers(tool, tmp_path):
    def work(model):
        def decode(model, ids):
            return model.hidden(ids, model.caches(4))[0]

        if tool == "crosscheck":
            assert ab.crosscheck(lambda m, i: (m(i), decode(m, i)), model, ids, targets="numpy").ok
        else:
            with ab.record(tmp_path / "run"):
                model(ids), decode(model, ids)

    ids = np.array([[1, 2]])
    work(toy_llama(1))
    few, many = (python_calls(work, toy_llama(layers)) for layers in (4, 32))
    assert many < 8.5 * few
