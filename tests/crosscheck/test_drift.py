"""End results fail where rounding cannot explain their difference, and only there."""

import dataclasses
import inspect

import numpy as np
import pytest

import arraybridge as ab

PAIR = ["numpy", "torch:cpu"]
TRIO = [*PAIR, "jax:cpu"]
RNG = np.random.default_rng(0)
X = RNG.standard_normal((16, 32)).astype(np.float32)
LAYER = ab.Linear(32, 32, 0)


def on_torch(x):
    return ab.target_of(x) == "torch:cpu"


def last_bit(x):
    """What any two correct libraries may do: differ by one rounding."""
    xp = ab.namespace(x)
    return xp.nextafter(x, x * 2) if on_torch(x) else x


def chaos(layer, x):
    for _ in range(30):
        x = ab.namespace(x).sin(layer(x) * 8)
    return x


def cancellation(layer, x):
    xp, y = ab.namespace(x), layer(x) + 300
    return xp.mean(y * y, axis=-1) - xp.mean(y, axis=-1) ** 2


def near_ties(layer, x):
    xp, y = ab.namespace(x), layer(x)
    return xp.argmax(xp.stack([y, last_bit(layer(x))]), axis=0)


def a_tie_decides_the_length(layer, x):
    first, second = abs(layer(x)[0, 0]), abs(last_bit(layer(x))[0, 0])
    return x[: 3 if second > first else 4]


def long_running_sum(layer, x):
    xp = ab.namespace(x)
    return xp.cumulative_sum(xp.tile(xp.reshape(x * 0 + 0.1, (-1,)), (2000,)))[-5:]


def no_operation(layer, x):
    xp = ab.namespace(x)
    return 1 / (xp.exp(last_bit(x @ layer.weight) * 1e-3) - 1 + 1e-9)


@pytest.mark.parametrize(
    "fn", [chaos, cancellation, near_ties, a_tie_decides_the_length, long_running_sum, no_operation]
)
def test_ill_conditioned_code_raises_no_alarm(fn):
    assert ab.crosscheck(fn, LAYER, X, targets=PAIR[::-1]).ok
    report = ab.crosscheck(fn, LAYER, X, targets=PAIR)
    assert report.ok, report
    assert report.rows[1].drift > 1e-4  # or the case shows nothing
    assert ("could hide a bug" in str(report)) == (report.rows[1].drift > 0.1)


@dataclasses.dataclass
class Output:
    loss: float
    text: str


FIRST = np.eye(1, 512, dtype=np.float32).reshape(16, 32)
BUGS = {
    "a thousandth": lambda y, bug: y * (1.001 if bug else 1),
    "one value": lambda y, bug: y + ab.to(FIRST * bug / 100, ab.target_of(y)),
    "beside a mask": lambda y, bug: ab.namespace(y).where(y > 0, y + bug / 100, -1e9),
    "a detour through half": lambda y, bug: y.half().float() if bug else y,
    "nan": lambda y, bug: y * (np.nan if bug else 1),
    "shape": lambda y, bug: y[:1] if bug else y[0],
    "dtype": lambda y, bug: y.double() if bug else y,
    "structure": lambda y, bug: {"a": y, "b": None if bug else y},
    "argmax": lambda y, bug: ab.namespace(y).argmax(-y if bug else y, axis=-1),
    "nested": lambda y, bug: (y, {"deep": [y, y + bug]}),
    "number": lambda y, bug: Output(float(y[0, 0]) + bug / 100, "same"),
    "text": lambda y, bug: Output(1.0, "this" if bug else "that"),
    "list": lambda y, bug: (y + bug / 100).tolist(),
}  # fmt: skip


@pytest.mark.parametrize("name", BUGS)
def test_a_target_dependent_bug_fails(name):
    def fn(layer, x, buggy):
        return BUGS[name](layer(x), buggy and on_torch(x))

    assert ab.crosscheck(fn, LAYER, X, False, targets=PAIR).ok
    (failure,) = ab.crosscheck(fn, LAYER, X, True, targets=PAIR).failures
    assert (failure.target, failure.op) == ("torch:cpu", "drift")
    assert failure.location.startswith(__file__)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 0.02), ("bfloat16", 0.2)])
def test_half_precision_does_not_excuse_everything(dtype, size):
    def fn(layer, x):
        y = ab.silu(layer(ab.rms_norm(x)))
        return y * (1 + size) if on_torch(x) else y

    report = ab.crosscheck(fn, *ab.to((LAYER, X), "numpy", dtype=dtype), targets=PAIR)
    assert [failure.op for failure in report.failures] == ["drift"]


def test_half_precision_weights_do_not_loosen_a_float32_run():
    def fn(layer, x):
        return ab.linear(x, layer.weight) * (1.001 if on_torch(x) else 1)

    assert not ab.crosscheck(fn, ab.to(LAYER, "numpy", dtype="bfloat16"), X, targets=PAIR).ok


def test_a_real_difference_between_libraries_with_no_operation():
    # The method divides by n in NumPy and by n - 1 in torch.
    report = ab.crosscheck(lambda x: x.var(-1), X, targets=TRIO)
    assert [(f.target, f.op) for f in report.failures] == [("torch:cpu", "drift")]
    assert ab.crosscheck(lambda x: ab.namespace(x).var(x, axis=-1), X, targets=TRIO).ok


def test_the_odd_one_out_is_blamed_even_if_it_comes_first():
    report = ab.crosscheck(lambda x: x + isinstance(x, np.ndarray), X, targets=TRIO)
    assert [failure.target for failure in report.failures] == ["numpy"]


def test_drift_is_placed_between_two_operations():
    def fn(layer, x):
        y = ab.silu(layer(x))
        y = y / y.std(-1)[:, None]
        y = ab.gelu(y)
        return ab.softmax(y)

    (failure,) = ab.crosscheck(fn, LAYER, X, targets=PAIR).failures
    first = inspect.getsourcelines(fn)[1]
    assert failure.location == f"{__file__}:{first + 3}"
    assert f"alike at step 2 (silu, {__file__}:{first + 1})" in failure.reason


def test_a_dtype_that_a_target_lacks_is_no_difference():
    def fn(x):
        y = ab.softmax(x)
        return y, ab.namespace(y).argmax(y, axis=-1)

    report = ab.crosscheck(fn, X.tolist(), targets=["numpy", "jax:cpu"])
    assert report.ok, report
    assert [row.steps[0].dtype for row in report.rows] == ["float64", "float32"]
