"""Any operation's call at a size ``n``."""

from collections.abc import Callable
from functools import partial

from .._calls.operation import installed
from .._proofs.draw import Draw
from .._proofs.expect import proof_of
from .._proofs.proof import Scaling
from .._verify.suite.cases import cases_of, usual_case
from .._verify.suite.target import Skip, Target


def scaling(op: str) -> Scaling:
    """How an installed operation's call grows. Raises `Skip` if it has no call to time."""
    operation = installed()[op]
    if stated := proof_of(operation).scaling:
        return stated
    if (case := usual_case(cases_of(operation))) is None:
        raise Skip(f"{op} has no call to time; give its Proof a scaling or a typical case")
    return Scaling("n x n", 2, lambda d, n: case.build(d, n, n))


def prepare(op: str, n: int, target: str, dtype: str) -> Callable[[], object]:
    """Put the inputs on a target, and return a function that makes the call and waits for it."""
    found = Target(target)
    args, kwargs = found.put_all(scaling(op).build(Draw(op, dtype), n))
    return found.waiting(partial(installed()[op], *args, **kwargs))
