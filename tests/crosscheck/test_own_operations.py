"""A stranger's operation is cross-checked, recorded and replayed like one of ours."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._calls.operation import operations
from arraybridge._verify.crosscheck.replay import replay

TRIO = ["numpy", "torch:cpu", "jax:cpu"]
X, Y = np.random.default_rng(0).standard_normal((2, 6, 16)).astype(np.float32)
IDS = np.array([3, 0, 5], np.int32)


def five(a, b, c, d, e=None):
    return a * b + c * d if e is None else a * b + c * d - e


def total(first, *rest, scale=1.0):
    return sum(rest, first) * scale


def pick(x, rows, keep):
    xp = ab.namespace(x)
    return xp.take(xp.where(keep, x, 0.0), rows, axis=0)


def pooled(x, *, how="sum", axes=((0,), None), extra=None):
    assert isinstance(axes[0], tuple)
    return getattr(ab.namespace(x), how)(x, axis=axes[0]) * (extra["by"][0] if extra else 1)


def peak(x):
    xp = ab.namespace(x)
    return xp.argmax(x, axis=-1), xp.max(x, axis=-1) * 0.3


def halves(x):
    return x[..., :8], x[..., 8:]


def gated(x, y):
    return ab.softmax(ab.silu(x) * y)


def count(ids, flags):
    return ab.namespace(ids).where(flags, ids * 2, ids)


CALLS = {
    five: ((X, Y, X, Y, X), {}),
    total: ((X, *[Y] * 11), {"scale": 0.5}),
    pick: ((X, IDS, Y > 0), {}),
    pooled: ((X,), {"how": "max", "axes": ((1,), "x"), "extra": {"by": [2.5]}}),
    peak: ((X,), {}),
    halves: ((X,), {}),
    gated: ((X, Y), {}),
    count: ((IDS, IDS > 0), {}),
}


def define(body):
    roles = {"operands": {"ids": "number", "flags": "mask"}} if body is count else {}
    return ab.operation(**roles)(body)


each_call = pytest.mark.parametrize("body", CALLS, ids=lambda body: body.__name__)


@pytest.fixture(autouse=True)
def forget_operations():
    before = dict(operations)
    yield
    operations.clear()
    operations.update(before)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@each_call
def test_it_is_one_step_on_every_target_live_and_replayed(body, path):
    op, (args, settings) = define(body), CALLS[body]
    report = ab.crosscheck(lambda *xs: op(*xs, **settings), *args, targets=[*TRIO, "python"])
    with ab.record(path):
        op(*ab.to(args, "torch:cpu"), **settings)
    for found in report, replay(path, TRIO):
        assert found.ok, found
        assert [[step.op for step in row.steps] for row in found.rows] == [[op.name]] * 4


@each_call
def test_a_wrong_kernel_is_found_live_and_in_a_recording(body, path, plant):
    op, (args, settings) = define(body), CALLS[body]

    def wrong(*args, **kwargs):
        right = body(*args, **kwargs)
        return (right[0] * 1, right[1] + 1) if isinstance(right, tuple) else right + 1

    with plant(**{op.name: wrong}):
        report = ab.crosscheck(lambda *xs: op(*xs, **settings), *args, targets=TRIO[:2])
    report.save_failure(path)
    for found in report, replay(path, "numpy"):
        assert [(f.target, f.op, f.kernel) for f in found.failures] == [
            ("numpy", op.name, "planted")
        ]


@pytest.mark.parametrize("target", TRIO[:2])
def test_a_wrong_kernel_inside_a_body_stays_out_of_the_reference(plant, target):
    with plant(target.partition(":")[0], silu=lambda x: x * 1):
        report = ab.crosscheck(define(gated), X, Y, targets=TRIO[:2])
    assert [(failure.target, failure.op) for failure in report.failures] == [(target, "gated")]


def test_drift_after_a_tuple_of_results_is_judged():
    op = ab.operation(peak)

    def fn(x, error):
        y = op(x)[1]
        return y * (1 + error) if ab.target_of(x) == "torch:cpu" else y

    assert ab.crosscheck(fn, X, 2e-5, targets=TRIO[:2]).rows[1].drift > 1e-5
    assert [f.op for f in ab.crosscheck(fn, X, 1e-2, targets=TRIO[:2]).failures] == ["drift"]


def test_values_that_a_near_tie_decides_are_counted_as_not_judged():
    op = ab.operation(name="above")(lambda x, y: x * 3 > y)
    assert "not judged" not in str(ab.crosscheck(op, X, Y, targets="numpy"))
    assert "values were not judged" in str(ab.crosscheck(op, X, X * 3, targets="numpy"))


def test_a_file_imports_nothing_and_a_published_operation_is_installed(path, command):
    op = ab.operation(name="this.five")(five)
    with ab.record(path):
        op(X, Y, X, Y)
        ab.silu(X)
    del operations[op.name]
    status, out, _ = command("replay", path, "--on", "numpy")
    assert (status, "this" in sys.modules) == (1, False)
    assert "not checked: step 1, this.five: the operation is not installed" in out
    assert [step.op for step in replay(path, "numpy").rows[1].steps] == ["silu"]
    hook = ab.hookimpl(lambda: [op])
    with ab.use_plugin(SimpleNamespace(arraybridge_operations=hook), "publisher"):
        assert command("replay", path, "--on", "numpy")[0] == 0


def test_an_old_recording_serves_an_operation_that_has_grown(path, tmp_path):
    with ab.record(path):
        ab.operation(name="grows")(lambda x: x * 2)(X)
    newer = ab.operation(name="grows")(lambda x, y=None, *, by=2: x * by)
    assert replay(path, "numpy").ok
    with ab.record(path):
        newer(X, by=3)
    ab.operation(name="grows")(lambda x: x * 2)
    assert "has no argument" in replay(path, "numpy").not_checked["numpy"]


def test_a_setting_that_no_file_can_hold_leaves_out_only_its_call(path):
    op = ab.operation(name="applied")(lambda x, *, fn: fn(x))
    with pytest.warns(UserWarning, match="1 operations are not in"), ab.record(path):
        ab.silu(op(X, fn=abs))
    assert [step.op for step in replay(path, "numpy").rows[0].steps] == ["silu"]
    assert ab.crosscheck(lambda x: op(x, fn=abs), X, targets=TRIO[:2]).ok


def test_a_body_that_numpy_cannot_run_is_reported_as_not_judged():
    op = ab.operation(name="torch_only")(lambda x: x.relu())
    report = ab.crosscheck(lambda x: ab.silu(op(x)), X, targets="torch:cpu")
    assert "1 calls of torch_only were not judged: its reference raised" in str(report)
    assert [step.op for step in report.rows[0].steps] == ["silu"]
