"""The right answer to a call of one of the standard's functions, by the rule for its kind.

Libraries promote differently, so the result's dtype is taken as given and its values are judged.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from . import standard_sums as sums
from .precision import Precision
from .standard_sums import Rule, epsilon, exactly, numpy_function, widened
from .verdict import Expected, ExpectedTuple, Host

_MOVES = """
    all any argmax argmin asarray astype broadcast_arrays broadcast_to concat count_nonzero
    expand_dims eye flip full full_like getitem isin matrix_transpose max meshgrid min moveaxis
    nonzero ones ones_like permute_dims repeat reshape roll searchsorted setitem sort squeeze stack
    take take_along_axis tile tril triu unstack where zeros zeros_like linalg.diagonal
    linalg.matrix_transpose"""
_STEPS = """
    bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil
    clip conj copysign equal floor greater greater_equal imag isfinite isinf isnan less less_equal
    logical_and logical_not logical_or logical_xor maximum minimum negative not_equal positive real
    round sign signbit trunc"""
_ARITHMETIC = "abs add divide multiply nextafter reciprocal sqrt square subtract"
_CURVES = """
    acos acosh asin asinh atan atan2 atanh cos cosh exp expm1 floor_divide hypot log log10 log1p
    log2 logaddexp pow remainder sin sinh tan tanh"""
ELEMENTWISE = frozenset(f"{_STEPS} {_ARITHMETIC} {_CURVES}".split())

KEYWORDS = frozenset(
    """axes axis correction descending endpoint fill_value include_initial indexing invert k
    keepdims max min n norm num offset ord prepend append s shape shift side sorter stable step stop
    upper d""".split()  # noqa: SIM905
)
"""Those that a rule understands. ``dtype``, ``device`` and ``copy`` change no value."""


def _sort(x: Host, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Host:
    ordered = numpy_function("sort")(x, axis=axis)
    return np.flip(ordered, axis) if descending else ordered


_OWN: dict[str, Callable[..., Any]] = {
    "asarray": lambda x: x,
    "astype": lambda x: x,
    "full": lambda shape, fill_value: np.full(shape, fill_value),
    "full_like": lambda x, fill_value: np.full(x.shape, fill_value),
    "getitem": lambda x, key: x[key],
    "setitem": np.broadcast_to,  # the value, and the shape of the place that it was written to
    "sort": _sort,
}


def _single(x: Any) -> Any:
    """NumPy sorts and compares bfloat16 in its own way, and float32 holds it exactly."""
    if isinstance(x, list | tuple):
        return type(x)(map(_single, x))
    return x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype.name == "bfloat16" else x


def _move(name: str, got: Host, *args: Any, **kwargs: Any) -> Expected | ExpectedTuple:
    """Values are chosen or moved, and change only by a conversion to the result's dtype."""
    if name != "getitem":
        args = _single(args)
    value = (_OWN.get(name) or numpy_function(name))(*args, **kwargs)
    if isinstance(value, tuple | list) and name not in ("asarray", "astype"):
        return ExpectedTuple(tuple(exactly(np.asarray(x), None) for x in value))
    return exactly(np.asarray(value), got.dtype)


def _argsort(name: str, got: Host, x: Host, *args: Any, **kwargs: Any) -> Expected:
    """Equal values may come in any order, which is NumPy's default."""
    axis, x = args[0] if args else kwargs.get("axis", -1), _single(x)
    order = numpy_function(name)(x, axis=axis, stable=True)
    if kwargs.get("descending"):
        backwards = numpy_function(name)(np.flip(x, axis), axis=axis, stable=True)
        order = x.shape[axis] - 1 - np.flip(backwards, axis)
    if not kwargs.get("stable") and np.array_equal(np.sort(got, axis), np.sort(order, axis)):
        a, b = (np.take_along_axis(x, at, axis) for at in (got, order))
        order = np.where((a == b) | ((a != a) & (b != b)), got, order)
    return exactly(order, got.dtype)


def _unique(name: str, got: Host, x: Host) -> Expected:
    """The values may come in any order."""
    value = np.unique(_single(x), equal_nan=False)
    if got.shape == value.shape:
        value = value[np.argsort(np.argsort(_single(got)))]
    return exactly(value, got.dtype)


def _integers(name: str, got: Host, operands: list[Any], function: Any) -> Expected:
    """Integers wrap. What the standard leaves open has no bound."""
    wide = np.uint64 if got.dtype.kind == "u" else np.int64
    plain = got.dtype == bool
    value = function(*[x if plain or x is None else np.asarray(x).astype(wide) for x in operands])
    last, open_ = operands[-1], np.False_
    if name in ("floor_divide", "remainder"):
        open_ = np.equal(last, 0)
    elif name.endswith("shift"):
        open_ = np.less(last, 0) | np.greater_equal(last, 8 * got.itemsize)
    value = np.asarray(value).astype(got.dtype)
    return Expected(value, np.where(np.broadcast_to(open_, value.shape), np.inf, 0), got.dtype)


def _elementwise(name: str, got: Host, *args: Any, **kwargs: Any) -> Expected:
    """The bound is a few roundings, and as far as a rounding of each input moves the value."""
    operands = [*args, *kwargs.values()]

    def function(*values: Any) -> Host:
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        return np.asarray(numpy_function(name)(*values[: len(args)], **named))

    given = [np.asarray(x) for x in operands if x is not None]
    if got.dtype.kind in "biu" and all(x.dtype.kind in "biu" for x in given):
        return _integers(name, got, operands, function)
    arrays = [x for x in operands if isinstance(x, np.ndarray) and x.dtype.kind not in "biu"]
    inexact = [x.dtype for x in (*arrays, got) if x.dtype.kind not in "biu"]
    stored = max(inexact, key=epsilon, default=np.dtype(np.float32))
    p = Precision(stored if got.dtype.kind in "biu" else got.dtype)
    exact: list[Any] = [None if x is None else widened(x, p) for x in operands]
    value, curved = function(*exact), name in _CURVES.split()
    if name == "nextafter":
        value = widened(function(*[np.asarray(x).astype(got.dtype) for x in operands]), p)

    # A number or a wider array may be rounded first, and what is tiny may be taken for zero.
    def rounded(x: Host) -> Host:
        return x if x.dtype.kind == "c" else widened(x.astype(np.zeros(0, stored).real.dtype), p)

    def flushed(x: Host) -> Host:
        return np.where(np.abs(x) < p.tiny, x * 0, x)

    variants = []
    for change in rounded, flushed:
        changed = [None if x is None else change(x) for x in exact]
        if any(x is not None and (x != y).any() for x, y in zip(exact, changed, strict=True)):
            variants.append(changed)
    half = epsilon(stored) / 2 if epsilon(stored) > 2 * p.u else 0.0
    for i, x in enumerate(exact if curved else ()):
        step = max(4 * p.u, half) * (1 + 1j if np.iscomplexobj(x) else 1)
        whole = name == "pow" and i == 1 and np.all(x == np.rint(x))  # a negative base needs that
        variants += [[*exact[:i], x * (1 + s), *exact[i + 1 :]] for s in (step, -step) if not whole]

    if got.dtype.kind in "biu":
        unsure = np.any([function(*other) != value for other in variants], axis=0)
        return Expected(value, np.where(unsure, np.inf, 0), got.dtype)
    moved = np.zeros(value.shape)
    for other in variants if name != "nextafter" else ():
        near = function(*other)
        moved = np.maximum(
            moved, np.where(near == value, 0, np.nan_to_num(abs(near - value), nan=0))
        )
    if name in _STEPS.split() and not variants and got.dtype.kind != "c":
        return exactly(value, got.dtype)
    roundings = 16 * p.u + 2 * half if curved or got.dtype.kind == "c" else 3 * p.u + half / 2
    error = roundings * np.abs(value) + 2 * moved
    large = np.any([np.broadcast_to(p.outside(x), value.shape) for x in exact if x is not None], 0)
    largest = float(ml_dtypes.finfo(got.dtype).max)
    found = p.expected(value, error, outside=curved & (large | (np.abs(value) > largest / 4)))
    # Libraries differ on infinite complex numbers, on such a power, and on which way a step jumps.
    open_ = large & (got.dtype.kind == "c" or name in ("pow", "floor_divide", "remainder"))
    for other in variants:
        open_ = open_ | (np.isfinite(function(*other)) != np.isfinite(value)) & (not curved)
    return Expected(found.value, np.where(open_, np.inf, found.bound), got.dtype, found.outside)


def _range(name: str, got: Host, *args: Any, **kwargs: Any) -> Expected:
    """A library may add up a step that it has rounded."""
    value = np.asarray(numpy_function(name)(*args, **kwargs))
    if got.dtype.kind in "biu":
        return exactly(value, got.dtype)
    p, size = Precision(got.dtype), np.abs(value).astype(np.float64)
    steps = np.arange(value.size).reshape(value.shape) * size.flat[:2].max(initial=0)
    error = 2 * size.max(initial=0) if name == "linspace" else size + steps
    return p.expected(widened(value, p), epsilon(got.dtype) * error)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_MOVES.split(), _move),
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("arange", "linspace"), _range),
    "argsort": _argsort,
    "unique_values": _unique,
    **sums.RULES,
}
"""The functions that can be judged, by name. ``getitem`` and ``setitem`` stand for indexing."""


def expect_standard(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: tuple[Host, ...]
) -> Expected | ExpectedTuple:
    """The answer and its bound, from host arrays. Where several are right, ``result`` chooses."""
    if unknown := kwargs.keys() - KEYWORDS:
        raise NotImplementedError(f"the standard has no keyword {min(unknown):.40}")
    with np.errstate(all="ignore"):
        return partial(RULES[name], name, result[0])(*args, **kwargs)


def size_at_most(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float:
    """How many values a call's answer can have, found without computing it."""

    def flat(x: object) -> list[Any]:
        return [y for item in x for y in flat(item)] if isinstance(x, list | tuple) else [x]

    given = flat([*args, *[x for key, x in kwargs.items() if key not in ("axis", "axes")]])
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    sizes, short = [max(x.size, 1) for x in arrays], name.rpartition(".")[2]
    counts = [max(abs(x), 1) for x in given if isinstance(x, int | float)]
    if name in ELEMENTWISE or short in ("where", "broadcast_arrays", "vecdot", "cross"):
        return math.prod(np.broadcast_shapes(*[x.shape for x in arrays]))
    if name == "arange":
        bounds = [*args, *[kwargs[key] for key in ("stop", "step") if kwargs.get(key) is not None]]
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        return abs((float(stop) - float(start)) / float(step))
    if name in ("full", "setitem", "broadcast_to", "zeros", "ones"):
        shape = kwargs.get("shape", args[name in ("setitem", "broadcast_to") :][:1])
        return math.prod(int(n) for n in flat(shape))
    if name == "linspace":
        return int(kwargs.get("num", (*args, 50)[2])) * math.prod(sizes)
    if name == "eye":
        return int(args[0]) * int((*args, None)[1] or args[0])
    if name == "repeat":
        return sizes[0] * int(np.max(args[1], initial=0))
    if name == "tile" or name.startswith("fft."):
        return (
            math.prod(sizes[:1]) * math.prod(counts) * math.prod(int(x.max()) for x in arrays[1:])
        )
    if short in ("matmul", "solve"):
        a, b = (x.shape for x in args)
        rows, columns = (1, *a)[-2], b[-1] if len(b) > 1 else 1
        return math.prod(np.broadcast_shapes(a[:-2], b[:-2])) * rows * columns
    if name in ("getitem", "take", "take_along_axis") and arrays:
        hollow = np.broadcast_to(np.zeros((), []), args[0].shape)  # its items take no memory
        indices = [x.shape for x in arrays[1:] if x.dtype != bool]
        if math.prod(np.broadcast_shapes(*indices)) * sizes[0] < 2**32:
            return (_OWN.get(name) or numpy_function(name))(hollow, *args[1:], **kwargs).size
        return math.prod(np.broadcast_shapes(*indices)) * sizes[0] // max(args[0].shape)
    if short == "tensordot":
        return math.prod(sizes) // max(sums.terms(name, args, kwargs, 1), 1) ** 2
    if short in ("meshgrid", "outer", "tril", "triu"):
        return math.prod(sizes) ** (2 if short[:3] == "tri" and arrays[0].ndim == 1 else 1)
    return sum(sizes) + 1
