"""The right answer of every operation, in higher precision, with a bound for each element.

Arguments are host arrays, checked as a kernel gets them. Nothing here is shared with the code
that it judges. docs/numerics.md states the bounds.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import attention, elementwise, products, rows
from .precision import LIMIT, Host
from .verdict import Expected, Verdict

__all__ = ["LIMIT", "OPERATIONS", "Expected", "Verdict", "expect", "judge"]

OPERATIONS: dict[str, Callable[..., Expected]] = {
    "matmul": products.matmul,
    "linear": products.linear,
    "quantized_linear": products.quantized_linear,
    "softmax": rows.softmax,
    "log_softmax": rows.log_softmax,
    "layer_norm": rows.layer_norm,
    "rms_norm": rows.rms_norm,
    "gelu": elementwise.gelu,
    "silu": elementwise.silu,
    "embedding": elementwise.embedding,
    "rope": elementwise.rope,
    "attention": attention.attention,
}


def expect(
    op: str, args: Sequence[Any], kwargs: Mapping[str, Any], *, strict: bool = False
) -> Expected:
    """Work out the answer and its bound once, to judge any number of results with.

    Results that come from magnitudes above ``LIMIT`` are left unjudged, and `layer_norm` may round
    a row's mean. ``strict`` takes both allowances away, as the portable bodies need neither.
    """
    if op not in OPERATIONS:
        raise ValueError(f"no reference for {op!r}; the operations are {', '.join(OPERATIONS)}")
    with np.errstate(all="ignore"):
        return OPERATIONS[op](*args, **kwargs, strict=strict)


def judge(
    op: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Host, *, strict: bool = False
) -> Verdict:
    """Say whether ``result`` is a right answer to ``op(*args, **kwargs)``.

    >>> x = np.zeros(2, np.float32)
    >>> judge("softmax", (x, -1), {"where": None}, x + 0.5).ok
    True
    >>> judge("softmax", (x, -1), {"where": None}, x + 0.50005).ok
    False
    """
    return expect(op, args, kwargs, strict=strict).judge(result)
