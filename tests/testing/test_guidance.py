"""What the suite tells a vendor: causes, conventions, known failures and progress."""

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._cli import main
from arraybridge.testing import check
from faults import plugin, without_numba


@pytest.fixture(autouse=True, scope="module")
def _without_numba():
    with without_numba():
        yield


def naive_rms_norm(x, weight, *, eps):
    """Right, but for a row of zeros with no eps and a row whose squares leave float64."""
    if x.dtype != np.float32:
        return NotImplemented
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        rows = wide / np.sqrt(np.square(wide).mean(-1, keepdims=True) + eps)
        return (rows if weight is None else rows * weight).astype(x.dtype)


def checked(kernel, known=None, **options):
    mine = plugin("rms_norm", kernel)
    mine.arraybridge_known_failures = ab.hookimpl(lambda target: (known or {}).get(target, {}))
    with ab.use_plugin(mine):
        return check("numpy", ops=["rms_norm"], large=False, **options)


def test_a_convention_is_told_from_a_wrong_value():
    report = checked(naive_rms_norm)
    assert list(report.causes()) == ["rms_norm [faulty] differs from our convention on eps=0"]
    assert "ordinary=True" in report.details()
    assert not report.ok


def test_one_wrong_corner_hides_no_convention():
    def kernel(x, weight, *, eps):
        return naive_rms_norm(x, weight, eps=min(eps, 0.1))

    causes = checked(kernel).causes()
    assert [[failure.case for failure in failures] for failures in causes.values()] == [
        ["rms_norm/large eps/float32"],
        ["rms_norm/zeros with no eps/float32"],
    ]


def test_a_kernel_that_is_wrong_on_ordinary_input_is_never_said_to_differ():
    report = checked(lambda x, weight, *, eps: np.ones_like(x))
    assert len(report.failures) > 50
    assert "convention" not in report.details()
    assert len(report.causes()["rms_norm [faulty] is wrong"]) > 50


def test_one_error_is_one_cause_whatever_the_shape_or_operation():
    def kernel(x):
        raise ValueError(f"cannot tile {x.shape} by {x.size}")

    with ab.use_plugin(plugin("silu", kernel)), ab.use_plugin(plugin("relu", kernel), "other"):
        report = check("numpy", ops=["silu", "relu"], large=False)
    assert list(report.causes()) == ["ValueError: cannot tile ... by ..."]
    assert {failure.op for failure in report.failures} == {"silu", "relu"}
    assert report.details().count("cannot tile") == 2


def test_a_known_failure_is_shown_and_passes():
    report = checked(naive_rms_norm, {"numpy": {"rms_norm/zeros with no eps/*32": "0 / 0"}})
    assert report.ok
    assert "1 known to fail: 0 / 0" in report.summary()
    assert report.to_json()["known"] == {"0 / 0": 1}
    assert not checked(naive_rms_norm, {"other": {"rms_norm/*": "0 / 0"}}).ok


@pytest.mark.parametrize(
    ("key", "words"),
    [("rms_norm/zeros with no eps/*", "it passes, but"), ("rms_norm/zero/*", "names no case")],
)
def test_a_known_failure_is_strict(key, words):
    assert words in checked(naive_rms_norm, {"numpy": {key: "0 / 0"}}).details()


def test_progress_reaches_a_file_and_leaves_the_report_alone(capsys):
    assert main(["check", "python", "--op", "relu", "--op", "shapes", "--json"]) == 0
    out, err = capsys.readouterr()
    assert [line.split()[1] for line in err.splitlines()] == ["relu", "shapes"]
    assert out.startswith("{")
