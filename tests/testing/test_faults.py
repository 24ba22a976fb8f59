"""The suite catches each planted fault, blames it alone, and hands over a way to see it again."""

import pytest

import arraybridge as ab
from arraybridge._proofs import judge
from arraybridge._verify.suite.trial import checked
from arraybridge.testing import check, run_kernel
from faults import FAULTS, without_numba

BY_NAME = {fault.name: fault for fault in FAULTS}


@pytest.fixture(autouse=True, scope="module")
def _without_numba():
    with without_numba():  # a fault must be caught without the help of its thresholds
        yield


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_fault_is_caught(fault):
    large = bool(fault.kernel.thresholds) or fault.name.startswith(("declines", "one accumulator"))
    with ab.use_plugin(fault.plugin()):
        report = check("numpy", ops=[fault.op], large=large)
    blamed = {failure.kernel for failure in report.failures}
    assert blamed & {"faulty", "public call"}
    assert not blamed & {"portable", "numpy"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("input written to", "input 0 was written to"),
        ("overflow warning escapes", "RuntimeWarning"),
        ("one buffer for every result", "shares memory with an earlier result"),
        ("a view of the table", "shares memory with input 1"),
        ("result left in float64", "dtype float64"),
        ("declines everything", "declined every case"),
    ],
)
def test_the_reason_names_the_fault(name, words):
    with ab.use_plugin(BY_NAME[name].plugin()):
        report = check("numpy", ops=[BY_NAME[name].op], large=name == "declines everything")
    assert words in report.details()


@pytest.mark.parametrize("name", ["softmax without the shift", "the other pairing", "tf32 linear"])
def test_the_reproducer_is_small_and_fails_again(name):
    fault = BY_NAME[name]
    with ab.use_plugin(fault.plugin()):
        failure = check("numpy", ops=[fault.op], large=False).failures[0]
        assert len(failure.reproducer) < 600
        seen, program = [], {}
        source = failure.reproducer.replace("from arraybridge.testing import run_kernel", "")

        def spy(plugin, operation, *args, **kwargs):
            seen.append(checked(lambda: operation(*args, **kwargs)))
            return run_kernel(plugin, operation, *args, **kwargs)

        program["run_kernel"] = spy
        exec(source, program)
    verdict = judge(fault.op, seen[0].args, seen[0].kwargs, program["result"])
    assert verdict.reason == failure.reason


def test_a_fault_above_a_threshold_shows_only_there_and_is_reproduced_by_name():
    with ab.use_plugin(BY_NAME["last column lost when threaded"].plugin()):
        report = check("numpy", select="linear/typical")
        assert report.failures
        assert all("above 100000" in failure.case for failure in report.failures)
        with pytest.raises(AssertionError, match="above 100000"):
            exec(report.failures[0].reproducer, {})
