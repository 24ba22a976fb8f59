"""Judge a library's gradients by differences of the reference along seeded directions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._base.dtypes import FLOATS
from ..._base.types import Array
from ..._proofs.arguments import Arguments
from ..._proofs.draw import Draw, put
from ..._proofs.verdict import Expected, ExpectedTuple, Host, parts
from .target import Gradient, Skip, Target, require

_DIRECTIONS = 3
_SHARE = 5e-5
"""Of the gradient's length. Right float32 gradients use a tenth of it, and 0.1% off is far past."""
_STEPS = {1: 2.0**-26, 2: 2.0**-18}
"""By order: short enough to cross no kink, and long enough for float64's rounding not to show."""


def _differentiator(t: Target, order: int) -> Gradient:
    if (gradient := t.gradient) is None:
        raise Skip("the backend has no gradients")
    if order == 2:
        try:
            gradient(lambda x: t.xp.sum(gradient(lambda y: t.xp.sum(y * y * y), x)), t.put([1]))
        except Exception:
            raise Skip("the gradient function cannot differentiate its own result") from None
    return gradient


def _along(f: Callable[[Host], float], direction: Host, step: float, x: Host) -> float:
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def check_gradients(
    t: Target,
    function: Callable[..., Any],
    reference: Callable[[Arguments], Expected | ExpectedTuple],
    host: Arguments,
    *,
    placed: Arguments | None = None,
    operands: int | None = None,
    order: int = 1,
) -> None:
    """Differentiate a weighted sum of the results by each floating operand, or by the first few.

    The sum ignores the first row and whatever is not finite, so those may not spoil the rest.
    """
    gradient, d = _differentiator(t, order), Draw("gradients", "float32")
    floating = [i for i, x in enumerate(host.values()) if np.asarray(x).dtype.name in FLOATS]
    floating = [i for i in floating if isinstance(host.values()[i], np.ndarray)]
    wide = host.map(lambda i, x: x.astype(np.float64) if i in floating else x)
    placed = placed or t.put_all(host)
    right = {i: x.value for i, x in enumerate(reference(wide).parts) if x.dtype.kind == "f"}
    if not right:
        raise Skip("the result has no gradient")
    weights = {i: d(*y.shape) * np.isfinite(y) for i, y in right.items()}
    for i, w in weights.items():
        weights[i] = put(w, np.s_[..., 0, :], 0) if w.ndim > 1 and w.shape[-2] > 1 else w

    def loss(xp: Any, convert: Callable[[Host], Any], results: Any) -> Any:
        total = 0
        for i, w in weights.items():
            y = xp.where(convert(np.asarray(w != 0)), results[i], 0.0)
            total = total + xp.sum(convert(w) * (y * y if order == 2 else y))
        return total

    def compare(position: int, x: Host) -> None:
        def exact(x: Host) -> Any:
            expected = reference(wide.replaced(position, x))
            return loss(np, np.asarray, [part.value for part in expected.parts])

        def computed(x: Array) -> Any:
            args, kwargs = placed.replaced(position, x)
            return loss(t.xp, t.put, parts(function(*args, **kwargs)))

        def direction() -> Host:
            """In 1,024ths, so that a step along it is not rounded."""
            return np.asarray(np.rint(d(*x.shape, scale=1024)) / 1024, np.float64)

        step, ours, theirs = _STEPS[order], exact, computed
        if order == 2:
            first = direction()
            ours = partial(_along, exact, first, step)
            theirs = lambda x: t.xp.sum(gradient(computed, x) * t.put(first, "float32"))  # noqa: E731
        got = t.get(gradient(theirs, placed.values()[position])).astype(np.float64)
        heading = f"the gradient for argument {position}"
        require(got.shape == x.shape, f"{heading} has shape {got.shape}, not {x.shape}")
        require(np.isfinite(got).all(), f"{heading} is not finite")
        # A gradient that is nearly zero keeps the rounding of the terms that cancelled in it.
        others = [
            np.nan_to_num(wide.values()[i], posinf=0, neginf=0) for i in floating if i != position
        ]
        terms = np.hypot.reduce(
            [np.linalg.norm(np.nan_to_num(w * right[i]).astype(float)) for i, w in weights.items()]
        )
        largest = max([1, *(np.abs(other).max() for other in others)])
        allowed = _SHARE * np.linalg.norm(got) + 1e-6 * terms * largest
        for _ in range(_DIRECTIONS):
            along = direction()
            slope, due = float(np.sum(got * along)), float(_along(ours, along, step, x))
            complaint = f"{heading} gives a slope of {slope:.7g} in one direction, not {due:.7g}"
            require(abs(slope - due) <= allowed, complaint)

    for position in floating[:operands]:
        with np.errstate(all="ignore"):
            compare(position, wide.values()[position])
