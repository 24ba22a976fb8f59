"""Comparing arrays from any two targets."""

import numbers
from typing import Any

import numpy as np

from ..._backends.registry import is_array
from ..._layers.to import to
from ..._proofs.verdict import Host

# dtype -> (rtol, atol): a step of a half-precision type, some dozens of a wider one.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (8e-3, 1e-5),
    "float32": (1e-5, 1e-6),
    "complex64": (1e-5, 1e-6),
    "float64": (1e-12, 1e-13),
    "complex128": (1e-12, 1e-13),
}
_PLAIN = (list, tuple, numbers.Number)


def to_host(x: object) -> Host:
    """Any target's array, a list or a number, as a NumPy array."""
    if isinstance(x, (np.generic, numbers.Number)):
        return np.asarray(x)
    return np.asarray(to(list(x) if isinstance(x, tuple) else x, "numpy"))


def _holds_arrays(x: object) -> bool:
    items = x if isinstance(x, list | tuple) else ()
    return any(
        _holds_arrays(item) if isinstance(item, (*_PLAIN, np.generic)) else is_array(item)
        for item in items
    )


def assert_close(
    actual: object,
    expected: object,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    check_dtype: bool = True,
    equal_nan: bool = True,
) -> None:
    """Raise `AssertionError` unless ``|actual - expected| <= atol + rtol * |expected|`` throughout.

    The two may be on different targets. Shapes must be equal, and dtypes too unless
    ``check_dtype`` is false or one side is a list or a Python number, which has none. The default
    tolerances are those of the less precise dtype; integers and booleans must be equal. Lists and
    tuples of arrays are compared array by array.

    >>> assert_close(np.float32([0.1, 0.2]), [0.1, 0.2])
    >>> assert_close(np.ones((2, 1)), np.ones(2))
    Traceback (most recent call last):
    AssertionError: shapes differ: actual is (2, 1), expected is (2,)
    """
    __tracebackhide__ = True
    if not all(t is None or t >= 0 for t in (rtol, atol)):
        raise ValueError(f"assert_close: rtol={rtol} and atol={atol} must be None or at least 0")
    if _holds_arrays(actual) or _holds_arrays(expected):
        sides = [x if isinstance(x, list | tuple) else to_host(x) for x in (actual, expected)]
        counts = [len(x) if getattr(x, "ndim", 1) else "no" for x in sides]
        if counts[0] != counts[1]:
            raise AssertionError("shapes differ: actual has {} items, expected {}".format(*counts))
        for i, pair in enumerate(zip(*sides, strict=True)):
            try:
                assert_close(
                    *pair, rtol=rtol, atol=atol, check_dtype=check_dtype, equal_nan=equal_nan
                )
            except AssertionError as fault:
                raise AssertionError(f"item {i}: {fault}") from None
        return
    got, want = to_host(actual), to_host(expected)
    if got.shape != want.shape:
        raise AssertionError(f"shapes differ: actual is {got.shape}, expected is {want.shape}")
    typed = all(isinstance(x, np.generic) or not isinstance(x, _PLAIN) for x in (actual, expected))
    if check_dtype and typed and got.dtype.name != want.dtype.name:
        raise AssertionError(
            f"dtypes differ: actual is {got.dtype.name}, expected is {want.dtype.name}; "
            "pass check_dtype=False to compare the values alone"
        )
    defaults = max(_TOLERANCES.get(x.dtype.name, (0.0, 0.0)) for x in (got, want))
    rtol = defaults[0] if rtol is None else rtol
    atol = defaults[1] if atol is None else atol

    # Python's integers neither wrap nor round.
    kinds = {got.dtype.kind, want.dtype.kind}
    wide: Any = object if kinds <= set("biu") else np.complex128 if "c" in kinds else np.float64
    a, b = got.reshape(-1).astype(wide), want.reshape(-1).astype(wide)
    with np.errstate(all="ignore"):
        error = np.abs(a - b).astype(np.float64)
        allowed = atol + rtol * np.abs(b).astype(np.float64)
        close = (a == b) | (np.isfinite(error) & (error <= allowed))
        if equal_nan:
            close |= (a != a) & (b != b)
        if close.all():
            return
        worst = np.argmax(np.where(close, -np.inf, np.nan_to_num(error - allowed, nan=np.inf)))
    index = [int(i) for i in np.unravel_index(worst, got.shape)]
    raise AssertionError(
        f"{np.count_nonzero(~close)} of {close.size} elements differ (rtol={rtol:g}, "
        f"atol={atol:g}). The worst is at {index}: actual {a[worst]}, expected {b[worst]}, "
        f"off by {error[worst]:.3g} where {allowed[worst]:.3g} is allowed"
    )
