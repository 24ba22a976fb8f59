"""An operation that a user defines is treated like a built-in one."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraybridge as ab
from test_plugins import kernels

targets = pytest.mark.parametrize("target", ["python", "numpy", "torch:cpu", "jax:cpu", "dask"])


@ab.operation
def softplus(x, *, beta=1.0):
    """A smooth maximum of x and 0."""
    xp = ab.namespace(x)
    return xp.log1p(xp.exp(beta * x)) / beta


@ab.operation
def picked(x, ids, keep=None):
    xp = ab.namespace(x)
    rows = xp.take(x, ids, axis=0)
    return rows if keep is None else xp.where(keep, rows, 0.0)


@ab.operation
def best(x):
    xp = ab.namespace(x)
    return xp.max(x, axis=-1), xp.argmax(x, axis=-1)


@ab.operation
def summed(first, *others, scale=1):
    return sum(others, first) * scale


def test_it_looks_like_its_function():
    assert (softplus.__name__, softplus.__doc__) == ("softplus", "A smooth maximum of x and 0.")
    assert str(inspect.signature(softplus)) == "(x, *, beta=1.0)"
    assert pickle.loads(pickle.dumps(ab.softmax)) is ab.softmax
    with pytest.raises(TypeError, match=r"softplus\(\) got an unexpected keyword argument 'b'"):
        softplus([1.0], b=2)


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "jax:cpu", "dask"])
def test_half_precision_is_widened_and_rounded_once(target):
    x = np.float16([-3, 0.5, 20])  # exp(20) is past float16
    result = ab.to(softplus(ab.to(x, target)), "numpy")
    np.testing.assert_array_equal(result, np.logaddexp(0, np.float64(x)).astype("f2"), strict=True)


def test_integers_and_lists_become_floats():
    assert softplus(np.int8([0])).dtype == np.float64
    assert softplus([0], beta=2) == pytest.approx([np.log(2) / 2])
    assert softplus(x=0) == pytest.approx(np.log(2))


@targets
def test_indices_and_masks_keep_their_dtype(target):
    x, ids, keep = ab.to((np.float32([1, 2, 3]), np.int32([2, 0]), np.array([True, False])), target)
    np.testing.assert_array_equal(
        ab.to(picked(x, ids, keep), "numpy"), np.float32([3, 0]), strict=True
    )


def test_several_results():
    values, indices = best(np.float16([[1, 5, 2]]))
    assert (values.dtype, values.tolist(), indices.dtype.kind, indices.tolist()) == (
        "f2",
        [5],
        "i",
        [1],
    )
    assert best([[1, 5, 2]]) == ([5.0], [1])


@given(st.lists(st.sampled_from(["float16", "float32", "float64"]), min_size=1, max_size=9))
def test_any_number_of_operands_promote_together(dtypes):
    arrays = [np.full(3, i, dtype) for i, dtype in enumerate(dtypes)]
    expected = np.full(3, 2 * sum(range(len(dtypes))), np.result_type(*dtypes))
    np.testing.assert_array_equal(summed(*arrays, scale=2), expected, strict=True)
    with kernels(summed=lambda *xs, scale: np.array(len(xs))):
        assert summed(*arrays) == len(arrays)


def test_mixed_targets_are_named():
    with pytest.raises(TypeError, match=r"summed: first is on numpy and others\.1 is on torch:cpu"):
        summed(np.ones(1), np.ones(1), ab.to([1.0], "torch:cpu"))


def test_a_kernel_gets_only_the_calls_that_its_signature_can_express():
    x = np.ones((2, 2))
    with kernels(softplus=lambda x: x + 1, rms_norm=lambda x, eps: x + 1, softmax=lambda x: x + 1):
        for call, expected in [
            (lambda: softplus(x), "acme"),
            (lambda: softplus(x, beta=1.0), "acme"),
            (lambda: softplus(x, beta=2.0), "portable"),
            (lambda: ab.rms_norm(x, eps=0.5), "acme"),
            (lambda: ab.rms_norm(x, x[0]), "numpy"),
            (lambda: ab.softmax(x, 1), "acme"),
            (lambda: ab.softmax(x, 0), "numpy"),
            (lambda: ab.softmax(x, where=x > 0), "numpy"),
        ]:
            assert ab.explain(call).endswith(f": {expected}")


def test_prepare_runs_once_for_each_kind_of_call():
    prepared = []

    def prepare(x, ids):
        prepared.append(x.shape)
        return NotImplemented if len(x) > 3 else lambda x, ids: x[ids] + 100

    with kernels(picked=ab.Kernel(prepare=prepare)):
        results = [picked(np.arange(size + 0.0), np.array([1]))[0] for size in (3, 4, 3, 4)]
    assert (results, prepared) == ([101, 1, 101, 1], [(3,), (4,)])


def test_a_kernel_runs_only_on_its_targets():
    with kernels(softplus=ab.Kernel(lambda x: x, targets=["numpy:other"])):
        assert ab.explain(softplus, np.ones(1)) == "softplus on numpy: portable"


def test_the_name_of_a_built_in_operation_does_not_bring_its_kernels():
    @ab.operation
    def silu(x):
        return x + 1

    assert silu(np.zeros(1)) == 1
    assert ab.portable("silu", np.zeros(1)) == ab.silu(np.zeros(1)) == 0


def test_observers_see_one_step_and_profile_says_what_it_did_not_count():
    @ab.operation(cost=lambda x: 7 * x.shape[0])
    def gated(x):
        return x * ab.softmax(x)

    profile = ab.profile(lambda x: softplus(gated(x)), np.ones(3))
    rows = {row.op: (row.flops, row.counted, row.bytes) for row in profile.rows}
    assert rows == {"gated": (21, True, 48), "softplus": (0, False, 48)}
    assert "?" in str(profile)


def test_checks_run_before_any_kernel_and_may_normalise_settings():
    def check(x, shift):
        if x.ndim != 1:
            raise ab.ShapeError("rolled: x must be a vector")
        return {"shift": shift % x.shape[0]}

    @ab.operation(operands={"x": "number"}, check=check)
    def rolled(x, shift=1):
        assert 0 <= shift < x.shape[0]
        return ab.namespace(x).roll(x, shift)

    assert rolled([1, 2, 3], -1) == [2, 3, 1]
    with pytest.raises(ab.ShapeError, match="vector"):
        rolled(np.ones((1, 1)))


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: ab.operation(lambda *, n: n), "needs an operand"),
        (lambda: ab.operation(lambda x, **more: x), "must name each of its settings"),
        (lambda: ab.operation(operands={"y": "float"})(lambda x: x), "its parameters are x"),
        (lambda: ab.operation(operands={"x": "flat"})(lambda x: x), "the roles are float"),
        (lambda: ab.operation(chek=None)(lambda x: x), "'chek' is not one of"),
        (lambda: ab.operation(lambda x: None)([1.0]), "must return an array"),
    ],
)
def test_a_bad_definition_is_explained(define, words):
    with pytest.raises(TypeError, match=words):
        define()
