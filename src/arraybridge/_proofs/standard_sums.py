"""The rules for the standard's functions that mix many values into each of their results."""

import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import ml_dtypes
import numpy as np

from .._base.dtypes import HALVES
from .expect import expect
from .precision import Precision, growth
from .verdict import Expected, ExpectedTuple, Host

Rule = Callable[..., Expected | ExpectedTuple]
"""Gets a function's name, its first result, and its arguments on the host."""

_RUNS = 4


def numpy_function(name: str) -> Any:
    """NumPy's own, even where a program has put another function in its place."""
    return getattr(np._core, name, None) or attrgetter(name)(np)  # type: ignore[attr-defined]


def epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def widened(x: object, p: Precision) -> Host:
    x = np.asarray(x)
    return x.astype(np.result_type(p.wide, 1j) if x.dtype.kind == "c" else p.wide)


def exactly(value: Host, dtype: np.dtype[Any] | None) -> Expected:
    """These very values, but for a conversion to ``dtype``. None stands for any that holds them."""
    dtype = value.dtype if dtype is None else dtype
    if dtype.kind in "biu":
        whole = dtype.kind == "b" or value.dtype.kind in "biu"
        low, high = (0, 0) if whole else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = whole or (value.astype(np.float64) > low - 1) & (value.astype(np.float64) < high)
        return Expected(value.astype(dtype), np.where(fits, 0, np.inf), dtype, any_width=True)
    p = Precision(dtype)
    value = widened(value, p)
    same = (value.astype(dtype) == value) & (np.abs(value) >= p.tiny)
    return p.expected(value, p.u * np.abs(value), exact=same)  # it may be rounded twice


def terms(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], size: int) -> int:
    """How many terms make each of a result's ``size`` values."""
    x, short = args[0], name.rpartition(".")[2]
    if short == "tensordot":
        axes = (*args, kwargs.get("axes", 2))[2]
        mine = range(-axes, 0) if isinstance(axes, int) else np.ravel(axes[0])
        return math.prod(x.shape[axis] for axis in mine)
    if short in ("vecdot", "matmul", "cumulative_sum", "cumulative_prod"):
        axis = kwargs.get("axis")
        return x.shape[-1 if axis is None else axis] if x.ndim else 1
    return 1 if short == "outer" else x.size // max(size, 1)


def _or_as_numpy(found: Expected, name: str, got: Host, args: Any, kwargs: Any) -> Expected:
    """Accept a plain loop in the result's dtype too, as NumPy itself makes along most axes."""
    if got.shape != found.value.shape or (np.abs(got - found.value) <= found.bound).all():
        return found
    narrow = [x.astype(got.dtype, order="K") if isinstance(x, np.ndarray) else x for x in args]
    looped = np.asarray(numpy_function(name)(*narrow, **kwargs))
    same = (looped == got) | (np.isnan(looped) & np.isnan(got))
    far = ~(np.abs(got - found.value) <= found.bound)
    return replace(found, bound=np.where(same & far, np.inf, found.bound))


def _whole(name: str, got: Host, args: Any, kwargs: Any) -> Expected:
    wide = np.uint64 if got.dtype.kind == "u" else np.int64
    args = [x.astype(wide) if isinstance(x, np.ndarray) and got.dtype != bool else x for x in args]
    return exactly(np.asarray(numpy_function(name)(*args, **kwargs)), got.dtype)


def _repeats(x: Host) -> bool:
    some = x.flat[:: max(x.size // 256, 1) | 1]
    some = some[some != 0].astype(np.complex128)
    return 0 < 4 * len(np.unique(some)) <= len(some)


def _sum(name: str, got: Host, *args: Any, **kwargs: Any) -> Expected | ExpectedTuple:
    """Sums and products of arrays. The same call on magnitudes gives the size of the terms."""
    if got.dtype.kind in "biu":
        return _whole(name, got, args, kwargs)
    # Our operations must split a long sum of equal terms, but a library's own product need not.
    equal = all(_repeats(x) for x in args if isinstance(x, np.ndarray))
    if name.endswith("matmul") and all(x.dtype == got.dtype for x in args) and not equal:
        return expect("matmul", args, {})
    p, function = Precision(got.dtype), numpy_function(name)
    arrays = [widened(x, p) for x in args if isinstance(x, np.ndarray) and x.dtype.kind != "O"]

    def of(change: Callable[[Host], Host]) -> Host:
        return np.asarray(function(*map(change, arrays), *args[len(arrays) :], **kwargs))

    value, total, squares = of(np.asarray), of(np.abs), of(lambda x: np.abs(x) ** 2)
    n = max(terms(name, args, kwargs, value.size), 1)
    root, spread = math.sqrt(n), np.sqrt(squares / (n if name == "mean" else 1))
    # As for the operations' products: partial sums lie between the result and the total.
    error = (4 + 0.75 * root) * total + 3 * root * np.fmin(spread, total) + growth(n) * abs(value)
    if equal:  # equal terms all round the same way
        error = error + 3 / 8 * n * total
    error = p.u * error + p.tiny * n
    if got.dtype.name in HALVES:
        # Terms, the sums of blocks, or each level of a running sum may be stored in between.
        levels = math.log2(n) + 1 if name == "cumulative_sum" else 1
        error = error + epsilon(got.dtype) * (
            levels * np.fmin(2 * spread, total) + abs(value) * levels / 2
        )
    largest = float(ml_dtypes.finfo(got.dtype).max)
    found = p.expected(value, error, outside=~(total <= largest))
    return _or_as_numpy(found, name, got, args, kwargs)


def _product(name: str, got: Host, x: Host, *args: Any, **kwargs: Any) -> Expected:
    if got.dtype.kind in "biu":
        return _whole(name, got, (x, *args), kwargs)
    p, function = Precision(got.dtype), numpy_function(name)
    size = np.abs(widened(x, p))
    value = np.asarray(function(widened(x, p), *args, **kwargs))
    n, limits = terms(name, (x,), kwargs, value.size), ml_dtypes.finfo(got.dtype)
    # In some order of its factors, a product may leave the dtype's range on its way.
    high, low = (
        function(f(np.where(size, size, 1), 1), *args, **kwargs) for f in (np.fmax, np.fmin)
    )
    within = (high < float(limits.max)) & (low > float(limits.tiny))
    found = p.expected(value, (2 + growth(n)) * epsilon(got.dtype) * np.abs(value))
    return replace(found, bound=np.where(within, found.bound, np.inf))


def _spread(name: str, got: Host, x: Host, *args: Any, **kwargs: Any) -> Expected:
    """A variance loses as much as its mean is large beside its deviations."""
    p, wide = Precision(got.dtype), widened(x, Precision(got.dtype))
    variance = np.asarray(numpy_function("var")(wide, *args, **kwargs))
    where = {key: kwargs[key] for key in ("axis", "keepdims") if key in kwargs}
    size = np.sqrt(numpy_function("mean")(np.abs(wide) ** 2, *args[:1], **where))
    n = terms(name, (x,), kwargs, variance.size)
    half = epsilon(got.dtype) if got.dtype.name in HALVES else 0.0
    summed = (8 + growth(n) + _repeats(wide) * 3 / 8 * n) * p.u
    error = (summed + 2 * half) * variance + 2 * ((summed + half) * size) ** 2
    error = error + 16 * p.u * size * np.sqrt(variance) + p.tiny
    outside = ~(n * size**2 <= float(ml_dtypes.finfo(got.dtype).max))
    if name == "std":
        variance, error = np.sqrt(variance), np.fmin(error / np.sqrt(variance), np.sqrt(error))
    found = p.expected(variance, error, outside=outside)
    return _or_as_numpy(found, name, got, (x, *args), kwargs)


def _measured(name: str, got: Host, *args: Any, **kwargs: Any) -> Expected | ExpectedTuple:
    """Solvers and transforms promise the answer to a nearby input, so see how far that lies."""
    if got.dtype.kind in "biu":
        return _whole(name, got, args, kwargs)
    p, rng = Precision(got.dtype), np.random.default_rng(0)
    step = 8 * max(p.u, epsilon(got.dtype) / 32)

    def run(noise: float) -> list[Host]:
        def near(x: Any) -> Any:
            if not isinstance(x, np.ndarray):
                return x
            x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
            size = np.abs(x)
            if name != "diff" and x.size:  # the errors of a row's large values reach its small ones
                size = size + size.mean(axis=-1 if x.ndim else None, keepdims=True)
            return x + noise * size * rng.standard_normal(x.shape)

        found = numpy_function(name)(*map(near, args), **kwargs)
        return [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]

    values, runs = run(0), [run(step) for _ in range(_RUNS)]
    n = max((max(x.shape, default=1) for x in args if isinstance(x, np.ndarray)), default=1)
    found = []
    for value, *others in zip(values, *runs, strict=True):
        moved = np.nan_to_num(np.max([np.abs(x - value) for x in others], axis=0))
        if name != "diff" and moved.ndim and moved.size:
            moved = moved + moved.mean(axis=-1, keepdims=True)
        error = 8 * moved + (8 + growth(n)) * p.u * np.abs(value) + step * np.abs(value)
        own = Precision(got.dtype if len(values) == 1 else np.result_type(got.dtype, np.float32))
        found.append(own.expected(value, error, outside=~np.isfinite(value)))
    if len(found) > 1:
        return ExpectedTuple(tuple(found))
    return _or_as_numpy(found[0], name, got, args, kwargs) if "norm" in name else found[0]


_SUMS = "cumulative_sum matmul mean sum tensordot vecdot"
_LINALG = "cholesky cross det eigvalsh inv matrix_norm matrix_power pinv slogdet solve svdvals"
_FFT = "fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn"

RULES: dict[str, Rule] = {
    **dict.fromkeys(_SUMS.split(), _sum),
    **{f"linalg.{name}": _sum for name in ("matmul", "outer", "tensordot", "trace", "vecdot")},
    **dict.fromkeys(("prod", "cumulative_prod"), _product),
    **dict.fromkeys(("var", "std"), _spread),
    **{f"linalg.{name}": _measured for name in (*_LINALG.split(), "vector_norm")},
    **{f"fft.{name}": _measured for name in _FFT.split()},
    "diff": _measured,
}
