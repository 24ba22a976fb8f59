"""Shrink a failing case, and write it as a program."""

import contextlib
from typing import Any

import numpy as np

from .case import Case, OperationCase
from .target import Skip, Target
from .trial import PUBLIC, Trial, trials

_SIZES = ((1, 2), (2, 2), (1, 4), (2, 4), (3, 8), (1, 38))
_MOST_VALUES = 160


def _is_short(case: OperationCase) -> bool:
    """Whether literals can stand for the input. They keep its values, but not its layout."""
    arrays = case.arguments().arrays()
    plain = not case.layout and all(x.flags.c_contiguous for x in arrays)
    return plain and sum(x.size for x in arrays) <= _MOST_VALUES


def shrink(
    case: OperationCase, failure: Trial, t: Target, strict: bool
) -> tuple[OperationCase, Trial]:
    """The case at the smallest size that can be spelled out where the same path still fails."""
    for size in _SIZES:
        if size[0] * size[1] < case.size[0] * case.size[1] and _is_short(case.resized(*size)):
            with contextlib.suppress(Skip):
                for trial in trials(case.resized(*size), t, strict):
                    if trial.path == failure.path and not trial.verdict.ok:
                        return case.resized(*size), trial
    return case, failure


def program(case: Case, path: str, target: str, strict: bool) -> str:
    """Python that shows the failure again, with the input spelled out where it is small."""
    if isinstance(case, OperationCase) and _is_short(case):
        return _spelled_out(case, path or PUBLIC, target)
    flag = ", strict=True" if strict else ""
    imports, name = _named(case) if isinstance(case, OperationCase) else ([], "")
    flag += f", ops=[{name}]" if imports else ""
    lines = [
        "from arraybridge.testing import check",
        *imports,
        f"check({target!r}, select={case.id!r}{flag}).raise_for_failures()",
    ]
    if isinstance(case, OperationCase):
        shapes = ", ".join(f"{x.dtype.name} {x.shape}" for x in case.arguments().arrays())
        lines.insert(0, f"# inputs: {shapes}")
    return "\n".join(lines)


def _named(case: OperationCase) -> tuple[list[str], str]:
    """The imports that an operation needs, and the name that it then has."""
    module, name = case.operation.__module__, case.operation.__name__
    if module.startswith("arraybridge."):
        return [], f"ab.{name}"
    return [f"from {module} import {name}"], name


def _spelled_out(case: OperationCase, path: str, target: str) -> str:
    def show(x: Any) -> str:
        if not isinstance(x, np.ndarray):
            return repr(x)
        return f"ab.to(array({_literal(x)}, {x.dtype.name!r}), {target!r})"

    args, kwargs = case.arguments()
    given = [*map(show, args), *(f"{name}={show(x)}" for name, x in kwargs.items())]
    imports, name = _named(case)
    if path == PUBLIC:
        opening = f"result = {name}("
    else:
        opening = f"result = run_kernel(\n    {path!r},\n    {name},"
    return "\n".join(
        [
            "from numpy import array, inf, nan",
            *(["import ml_dtypes"] if any("bfloat16" in text for text in given) else []),
            "import arraybridge as ab",
            *([] if path == PUBLIC else ["from arraybridge.testing import run_kernel"]),
            *imports,
            opening,
            *(f"    {text}," for text in given),
            ")",
        ]
    )


def _literal(x: Any) -> str:
    """The shortest digits that give the same values back."""
    if x.ndim:
        return f"[{', '.join(_literal(row) for row in x)}]"
    if x.dtype.kind in "biuc":
        return repr(x.item())
    if np.isnan(x):
        return "-nan" if np.signbit(x) else "nan"
    return str(np.float32(x) if x.dtype.name == "bfloat16" else x[()])
