"""The conformance suite, the parts of an operation's proof, and a comparison of any two arrays."""

from .._proofs.arguments import call
from .._proofs.draw import Draw
from .._proofs.estimate import estimate
from .._proofs.expect import expect
from .._proofs.precision import Precision, growth
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Verdict
from .._verify.compare.layers import Layers
from .._verify.recordings.operators import Judgement, Listener, OperatorCall, Operators
from .._verify.suite.case import Case
from .._verify.suite.cases import benchmarks, cases
from .._verify.suite.check import check
from .._verify.suite.close import assert_close
from .._verify.suite.report import Failure, Report
from .._verify.suite.suite import BackendSuite
from .._verify.suite.target import Skip
from .._verify.suite.trial import run_kernel

__all__ = [
    "BackendSuite", "Case", "Draw", "Example", "Expected", "Failure", "Judgement", "Layers",
    "Listener", "OperatorCall", "Operators", "Precision", "Proof", "Report", "Sample", "Scaling",
    "Skip", "Verdict", "assert_close", "benchmarks", "call", "cases", "check", "estimate", "expect",
    "growth", "run_kernel", "typical",
]  # fmt: skip
