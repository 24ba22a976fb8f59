"""A reference and its bound from any function of NumPy arrays.

The function runs once in higher precision, and a few more times with a small error put into its
inputs and into every step. How far an element then moves shows how much rounding can move it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.dtypes import COMPLEXES, FLOATS
from .precision import Precision, growth
from .verdict import Expected, ExpectedTuple, Host, parts

_RUNS = 6  # enough that no element stays put in all of them by chance
_NOISE = 4  # in roundings: large enough to show in float64, where nothing is wider

_EXACT = (np.maximum, np.minimum, np.absolute, np.negative, np.floor, np.ceil, np.rint, np.sign)
"""Steps that do not round. Noise in them would break comparisons such as ``x == max(x)``."""


def _noisy_arrays(p: Precision, seed: int) -> Callable[[object], object]:
    """A function that gives a floating array noise, now and in each later step."""
    rng = np.random.default_rng(seed)
    first, second = rng.integers(0, 2**64, 2, np.uint64) | np.uint64(1)

    def shaken(x: Any) -> Any:
        if not isinstance(x, np.ndarray | np.generic) or x.dtype.kind not in "fc":
            return x
        x = np.asarray(x)
        # The noise depends on the value alone, so that ties stay ties. One run moves every value
        # up, which shows the size of a sum's terms however they cancel.
        bits = np.array(x.real, np.float64, ndmin=1).view(np.uint64) * first
        share = ((bits ^ bits >> 32) * second / 2.0**63 - 1).reshape(x.shape)
        moved = x + x * (_NOISE * p.u * (share if seed else np.sign(x.real)))
        return np.where(np.abs(x) < p.tiny, 0, np.where(np.isfinite(x), moved, x)).view(Noisy)

    def marked(x: Any) -> Any:
        return np.asarray(x).view(Noisy) if isinstance(x, np.ndarray | np.generic) else x

    def plain(x: Any) -> Any:
        return np.asarray(x) if isinstance(x, Noisy) else x

    class Noisy(np.ndarray):
        def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **kwargs: Any) -> Any:
            noise = marked if ufunc in _EXACT else shaken
            if method != "__call__" or ufunc.signature:  # a sum, whose terms are rounded too
                inputs = tuple(map(noise, inputs))
            kwargs = {name: plain(x) for name, x in kwargs.items()}
            if "out" in kwargs:
                kwargs["out"] = tuple(map(plain, kwargs["out"]))
            return noise(getattr(ufunc, method)(*map(plain, inputs), **kwargs))

        def __array_function__(self, *call: Any) -> Any:
            return marked(super().__array_function__(*call))

    return shaken


def estimate(
    function: Callable[..., object],
    bound: Callable[..., object] | None,
    p: Precision,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Expected | ExpectedTuple:
    """What ``function`` gives in higher precision. ``bound`` replaces the estimated one."""

    def run(function: Callable[..., object], wide: type, noise: Any = lambda x: x) -> object:
        def widened(x: object) -> object:
            if isinstance(x, np.ndarray) and x.dtype.name in FLOATS + COMPLEXES:
                return noise(x.astype(np.result_type(wide, 1j) if x.dtype.kind == "c" else wide))
            return x

        return function(*map(widened, args), **{name: widened(x) for name, x in kwargs.items()})

    try:
        right = run(function, wide := p.wide)
    except TypeError:  # our own operations, and much of NumPy and SciPy, refuse longdouble
        right = run(function, wide := np.float64)
    arrays = [x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)]
    runs = [] if bound else [run(function, wide, _noisy_arrays(p, seed)) for seed in range(_RUNS)]
    stated = run(bound, wide) if bound else None

    def part(value: Host, others: list[Host], stated: object) -> Expected:
        if value.dtype.kind in "biu":
            # An index or a count that rounding can change has no one right value.
            unsure = np.any([other != value for other in others], axis=0)
            return Expected(value, np.where(unsure, np.inf, 0), value.dtype, any_width=True)
        if stated is None:
            moved = np.fmax.reduce([np.abs(other - value) for other in others]) / _NOISE
            terms = max(max((*x.shape, x.size // max(value.size, 1))) for x in arrays)
            error = (32 + growth(terms)) * (np.nan_to_num(moved) + p.u * np.abs(value))
        else:
            error = p.u * np.asarray(stated)
        # Which results the large inputs reach is not known, so any of them may overflow.
        outside = any(x.dtype.name in FLOATS and p.outside(p.widen(x)).any() for x in arrays)
        result = p if p.dtype.kind not in "biu" else Precision(np.dtype(np.float64))
        return result.expected(
            value, error, nan=np.isnan(value) & ~np.bool(outside), outside=outside
        )

    if not isinstance(right, tuple):
        return part(np.asarray(right), [np.asarray(x) for x in runs], stated)
    columns = zip(right, *map(parts, runs), strict=True)
    bounds = stated if isinstance(stated, tuple) else (stated,) * len(right)
    return ExpectedTuple(
        tuple(
            part(np.asarray(value), [np.asarray(x) for x in others], own)
            for (value, *others), own in zip(columns, bounds, strict=True)
        )
    )
