"""Samples for an operation that has no typical one: the plainest call that it accepts."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np

from ..._backends.registry import library_named
from ..._calls.operation import Operation
from ..._calls.plan import Plan
from ..._proofs.arguments import Arguments, Builder
from ..._proofs.draw import SINGLE, Draw, put
from ..._proofs.proof import Sample, typical
from ..._proofs.verdict import parts

_SHAPES: Sequence[Sequence[str | int]] = (
    ("n", "w"),
    ("w",),
    ("w", 6),
    ("n",),
    (2, "n", "w"),
    (1, 2, "n", "w"),
    (),
)
_MOST_TRIES = 400


def _call(
    operation: Operation[..., Any],
    shapes: dict[str, Sequence[str | int]],
    positive: bool,
    d: Draw,
    n: int,
    w: int,
) -> Arguments:
    roles, arrays = operation.roles(len(operation.operands) + 1), {}
    for name, sizes in shapes.items():
        shape = [{"n": n, "w": w}[size] if isinstance(size, str) else size for size in sizes]
        if roles[name].name == "mask":
            arrays[name] = d.mask(*shape)
        elif "float32" not in roles[name].accepts:
            arrays[name] = d.ids(2, *shape, dtype=roles[name].accepts[0])
        else:
            arrays[name] = np.asarray(np.abs(d(*shape, mean=3))) if positive else d(*shape)
    return Arguments(*operation.from_names(arrays))


def _builders(operation: Operation[..., Any]) -> Iterator[Builder]:
    """With every operand before only the needed ones, and with equal shapes before others."""
    roles = operation.roles(len(operation.operands) + 1)
    for names in (roles, [name for name, role in roles.items() if not role.optional]):
        alike = [(shape,) * len(names) for shape in _SHAPES]
        mixed = islice(product(_SHAPES, repeat=len(names)), _MOST_TRIES)
        for shapes, positive in product((alike[0], *mixed, *alike), (False, True)):
            yield partial(_call, operation, dict(zip(names, shapes, strict=True)), positive)


def _works(operation: Operation[..., Any], build: Builder, size: tuple[int, int]) -> bool:
    """Whether the checks accept the call, and the body gives no NaN for it."""
    with contextlib.suppress(Exception):  # a body refuses a shape in any way that it likes
        args, kwargs = build(Draw("general", "float32"), *size)
        operands, settings, _ = operation.split(*args, **kwargs)
        plan = Plan(operation, library_named("numpy"), operands, settings)
        result = plan.candidates[-1].run(*plan.viewed(operands))
        return not any(np.isnan(x).any() for x in parts(result))
    return False


def general_samples(operation: Operation[..., Any]) -> Iterator[Sample]:
    """There are none if it has a setting with no default, or accepts no plain shapes."""
    sizes = (5, 38), (3, 16)
    builders = _builders(operation)
    build = next((b for b in builders if all(_works(operation, b, size) for size in sizes)), None)
    if build is None:
        return

    def with_zero(d: Draw, n: int, w: int) -> Arguments:
        return build(d, n, w).map(lambda i, x: x if i else put(x, (0,) * x.ndim, 0))

    yield from typical(build, large=(256, 512))
    yield Sample("one row", build, size=(1, 38))
    yield Sample("long rows", build, SINGLE, size=(2, 3074))
    yield Sample("a zero", with_zero, SINGLE)
