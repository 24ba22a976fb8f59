"""A stranger's operation is covered by the suite, the ladder and asv, with or without a proof."""

from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._cli import main
from arraybridge._proofs import expect, judge
from arraybridge.testing import Example, Proof, Sample, call, check
from arraybridge.testing.speed import BackendBenchmarks, prepared
from faults import plugin, without_numba


@pytest.fixture(autouse=True, scope="module")
def _without_numba():
    with without_numba():
        yield


@ab.operation
def own_mish(x):
    xp = ab.namespace(x)
    return x * xp.tanh(xp.log1p(xp.exp(x)))


@ab.operation
def own_tanh_gate(x):
    """Its steps cancel, though the function is well conditioned."""
    return x * (1 + ab.namespace(x).tanh(2 * x))


@ab.operation
def own_mean(x):
    return ab.namespace(x).mean(x, axis=-1)


@ab.operation
def own_total(x, *, factor: float = 0.5):
    return ab.namespace(x).sum(x) * factor


@ab.operation
def own_dense(x, weight, bias=None):
    return x @ weight if bias is None else x @ weight + bias


@ab.operation
def own_log(x):
    return ab.namespace(x).log(x)


@ab.operation
def own_peak(x):
    xp = ab.namespace(x)
    top = xp.max(x, axis=-1, keepdims=True)
    return xp.where(x == top, x, x - top), xp.argmax(x, axis=-1)


@ab.operation
def own_blend(*xs):
    return ab.softmax(sum(xs[1:], xs[0]))


OWN = [own_mish, own_tanh_gate, own_mean, own_total, own_dense, own_log, own_peak, own_blend]


@pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
@pytest.mark.parametrize("op", OWN, ids=repr)
def test_a_bare_operation_raises_no_alarm(op, target):
    report = check(target, ops=[op], large=False)
    report.raise_for_failures()
    assert report.cells[op.name, "float32"].passed > 10


@pytest.mark.parametrize("op", OWN, ids=repr)
def test_a_thousandth_too_much_is_caught(op):
    def kernel(*args, **kwargs):
        result = ab.portable(op, *args, **kwargs)
        return (result[0] * 1.001, result[1]) if op is own_peak else np.asarray(result * 1.001)

    with ab.use_plugin(plugin(op.name, kernel)):
        failure = check("numpy", ops=[op], select="row/float32").failures[0]
    assert failure.kernel == "faulty"
    assert f"import {op.name}" in failure.reproducer


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_bound_of_a_sum_knows_its_terms(dtype):
    x = np.sort(np.random.default_rng(0).standard_normal((40, 4000)))
    x = np.concatenate([x - x.mean(-1, keepdims=True), np.full((1, 4000), 0.1)]).astype(dtype)
    one_by_one = np.add.accumulate(x, -1, np.promote_types(dtype, "float32"))[:, -1] / 4000
    assert judge(own_mean, (x,), {}, one_by_one.astype(dtype)).ok
    assert not judge(own_mean, (x,), {}, (one_by_one + 0.002).astype(dtype)).ok


def test_each_array_of_a_tuple_is_judged():
    x = np.float32([[1, 3, 2]])
    expected, (values, at) = expect(own_peak, (x,), {}), own_peak(x)
    assert expected.judge((values, at.astype(np.int32))).ok
    assert expected.judge((values, at + 1)).reason.startswith("array 1")
    assert not expected.judge(values).ok


def test_a_plain_reference_judges_the_body_and_a_stated_bound_counts():
    def softsign(x):
        return x / (1.0001 + ab.namespace(x).abs(x))

    def failures(**parts):
        proof = Proof(reference=lambda x: x / (1 + np.abs(x)), **parts)
        op = ab.operation(name="own_softsign", proof=proof)(softsign)
        return {f.case for f in check("numpy", ops=[op], select="float32", large=False).failures}

    near = [Sample("near zero", lambda d, n, w: call(d(n, w, scale=0.01)))]
    assert {"own_softsign/near zero/float32", "own_softsign/typical/float32"} <= failures(
        cases=near
    )
    assert not failures(bound=lambda x: 2000)


def test_examples_and_bad_inputs_are_held():
    one = call(np.float32([1]))
    proof = Proof(examples=[Example("one", one, [3])], bad_inputs=[one])
    double = ab.operation(name="own_double", proof=proof)(lambda x: x * 2)
    failed = {failure.case for failure in check("python", ops=[double]).failures}
    assert failed == {"own_double/one", "own_double/shape faults raise at the call"}


def test_an_operation_for_which_no_call_is_known_does_not_pass():
    op = ab.operation(name="own_scaled")(lambda x, *, by: x * by)
    assert "give its Proof some cases" in check("numpy", ops=[op]).details()


def test_a_published_operation_is_checked_and_timed(capsys):
    with ab.use_plugin(
        SimpleNamespace(arraybridge_operations=ab.hookimpl(lambda: [own_peak])), "p"
    ):
        assert main(["check", "numpy", "-k", "own_peak/typical/"]) == 0
        assert main(["bench", "own_peak", "--on", "numpy", "--sizes", "4"]) == 0
        speed = type("Speed", (BackendBenchmarks,), {"targets": ["numpy"]})
        assert speed.time_own_peak.params == [["numpy"], ["small", "large"]]
        assert len(prepared("time_own_peak", "numpy", "small")()) == 2
    assert "own_peak, n x n" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "ok"), [("sillu", False), ("SiLU", False), ("conv3d", True)])
def test_a_kernel_under_a_misspelt_name_fails(name, ok):
    with ab.use_plugin(plugin(name, lambda x: x)):
        report = check("numpy", ops=["silu"], large=False)
    assert report.ok == ok
    assert ok or "is 'silu' meant" in report.details()
