"""The suite on a namespace: what it lacks, and whether its functions are right."""

import re
from types import SimpleNamespace

import array_api_strict as strict
import pytest

import arraybridge as ab
from arraybridge._verify.suite.standard import NEEDED
from arraybridge.testing import check


def checked(adapt=False, ops=None, **changed):
    """array-api-strict, with some functions replaced and those that are None removed."""
    members = {name: x for name, x in (vars(strict) | changed).items() if x is not None}
    xp = SimpleNamespace(**members)
    backend = ab.Backend(ab.adapt_namespace(xp) if adapt else xp, [type(strict.asarray(0))])
    hook = ab.hookimpl(lambda: [ab.BackendSpec("strict", "array_api_strict", lambda: backend)])
    with ab.use_plugin(SimpleNamespace(arraybridge_backends=hook), "strict"):
        return check("strict", ops=ops)


def plain_sum(x, axis=None, keepdims=False):
    return strict.sum(x, axis=axis, keepdims=keepdims)


def plain_zeros(shape, dtype=None):
    return strict.zeros(shape, dtype=dtype)


def test_what_is_missing_comes_first_and_in_one_list():
    report = checked(sum=plain_sum, zeros=plain_zeros, tanh=None, log1p=None)
    (failure,) = report.failures
    assert "lacks sum(dtype=), tanh, zeros(device=)." in failure.reason
    assert report.skips["the namespace must be complete first"] > 1000


def test_a_missing_device_keyword_blames_no_other_function():
    def asarray(x, dtype=None, copy=None):
        return strict.asarray(x, dtype=dtype, copy=copy)

    (failure,) = checked(asarray=asarray).failures
    assert "lacks asarray(device=)." in failure.reason


def test_what_only_a_model_would_miss_is_reported_and_is_no_failure():
    report = checked(ops=["namespace"], log1p=None)
    assert report.ok
    assert "the namespace lacks log1p" in report.summary()


def test_an_adapted_namespace_has_the_keywords():
    checked(True, ["namespace"], sum=plain_sum, zeros=plain_zeros).raise_for_failures()


@pytest.mark.parametrize("name", ["tanh", "mean", "cumulative_sum", "argmax", "tril", "var"])
def test_a_function_that_gives_zeros_fails(name):
    def zeros(*args, **kwargs):
        return strict.zeros_like(getattr(strict, name)(*args, **kwargs))

    assert list(checked(ops=["namespace"], **{name: zeros}).causes()) == [
        f"namespace/{name} is wrong"
    ]


def test_float64_that_is_computed_in_float32_fails():
    def exp(x):
        return strict.astype(strict.exp(strict.astype(x, strict.float32)), x.dtype)

    (failure,) = checked(ops=["namespace"], exp=exp).failures
    assert failure.case == "namespace/exp/float64"


def test_all_that_operations_and_layers_call_is_asked_for(pytestconfig):
    root = pytestconfig.rootpath / "src/arraybridge"
    source = "".join(
        p.read_text() for part in ("_ops", "_layers") for p in root.glob(f"{part}/*.py")
    )
    called = set(re.findall(r"(?:xp|namespace\(\w+\))\.([a-z]\w+)\(", source))
    assert "tanh" in called
    assert called - {"finfo"} <= NEEDED
