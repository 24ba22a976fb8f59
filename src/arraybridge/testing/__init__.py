"""The conformance suite, and a comparison of arrays from any two targets."""

from .._verify.suite.case import Case
from .._verify.suite.cases import benchmarks, cases
from .._verify.suite.check import check
from .._verify.suite.close import assert_close
from .._verify.suite.report import Failure, Report
from .._verify.suite.site import Skip
from .._verify.suite.suite import BackendSuite
from .._verify.suite.trial import run_kernel

__all__ = [
    "BackendSuite",
    "Case",
    "Failure",
    "Report",
    "Skip",
    "assert_close",
    "benchmarks",
    "cases",
    "check",
    "run_kernel",
]
