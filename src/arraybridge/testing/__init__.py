"""The conformance suite, and a comparison of arrays from any two targets."""

from ._case import Case
from ._cases import benchmarks, cases
from ._check import check
from ._close import assert_close
from ._report import Failure, Report
from ._site import Skip
from ._suite import BackendSuite
from ._trial import run_kernel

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
