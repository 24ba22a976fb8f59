"""The right answer to one call of any operation."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from .._base.dtypes import FLOATS, host_dtype, promote
from .._calls.definition import Definition
from .._calls.observers import without_kernels
from .._calls.operation import operations
from .estimate import estimate
from .precision import Precision
from .proof import Proof
from .verdict import Expected, ExpectedTuple, Host, Verdict


def proof_of(operation: Definition) -> Proof:
    proof = operation.proof or Proof()
    if not isinstance(proof, Proof):
        raise TypeError(
            f"{operation.name}: proof must be an arraybridge.testing.Proof, not {proof!r}"
        )
    return proof


def expect(
    operation: Definition | str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    strict: bool = False,
    dtype: str = "",
) -> Expected | ExpectedTuple:
    """Work out a call's answer and bound from host arrays, to judge any number of results with.

    ``strict`` widens the range to all finite input, and lets `layer_norm` round no mean.
    ``dtype`` is the one in which the operands meet; it is needed only where they are converted.
    """
    operation = operations[operation] if isinstance(operation, str) else operation
    proof = proof_of(operation)
    if not args:  # every argument by its name, as a recording holds them
        args, kwargs = operation.from_names(kwargs)
    operands, settings, _ = operation.split(*args, **kwargs)
    roles = operation.roles(len(operands)).values()
    # Beside floats, integers and masks whose role was not declared stay as they are.
    meet = [
        x is not None and role.promotes and (role.name != "any" or x.dtype.name in FLOATS)
        for x, role in zip(operands, roles, strict=True)
    ]
    names = [x.dtype.name for x, meets in zip(operands, meet, strict=True) if meets]
    dtype = dtype or reduce(lambda a, b: promote(a, b) or a, names or ["float64"])
    precision = Precision(host_dtype(dtype), strict)
    with np.errstate(all="ignore"), without_kernels():
        if proof.expected:
            return proof.expected(precision, *args, **kwargs)
        met = [x.astype(dtype) if meets else x for x, meets in zip(operands, meet, strict=True)]
        function = proof.reference or operation.body
        return estimate(function, proof.bound, precision, *operation.join(tuple(met), settings))


def judge(
    operation: Definition | str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    result: Host | tuple[Host, ...],
    *,
    strict: bool = False,
) -> Verdict:
    """Say whether ``result`` is a right answer to ``operation(*args, **kwargs)``.

    >>> x = np.zeros(2, np.float32)
    >>> judge("softmax", (x,), {}, x + 0.5).ok, judge("softmax", (x,), {}, x + 0.50005).ok
    (True, False)
    """
    return expect(operation, args, kwargs, strict).judge(result)
