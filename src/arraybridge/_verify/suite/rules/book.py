"""Collects the rules, and gives each operation a small call for those that hold for all."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import arraybridge as ab

from ..case import Arguments, Numeric, Rule
from ..product_cases import product_cases
from ..row_cases import row_cases
from ..site import Site

F = TypeVar("F", bound=Callable[..., None])

BOOK: list[Rule] = []

USUAL: dict[str, Numeric] = {}
"""A typical float32 call of each operation."""
for _case in (*product_cases(), *row_cases()):
    if _case.bench == "small":
        USUAL.setdefault(_case.op, _case)


def _name(function: Callable[..., None]) -> str:
    return function.__name__.replace("_", " ")


def rule(op: str) -> Callable[[F], F]:
    """Enter ``function(site)`` as a rule of ``op``, under the function's name."""

    def enter(function: F) -> F:
        BOOK.append(Rule(op=op, name=_name(function), check=function))
        return function

    return enter


def each(*ops: str, but: tuple[str, ...] = (), large: bool = False) -> Callable[[F], F]:
    """Enter ``function(site, op)`` as a rule of these operations, or of all."""

    def enter(function: F) -> F:
        for op in ops or USUAL:
            if op not in but:
                check = partial(function, op=op)
                BOOK.append(Rule(op=op, name=_name(function), check=check, large=large))
        return function

    return enter


def usual(op: str) -> Arguments:
    """The host arguments of a typical float32 call."""
    return USUAL[op].arguments()


def run(op: str, arguments: Arguments) -> Any:
    return getattr(ab, op)(*arguments.args, **arguments.kwargs)


def on(site: Site, arguments: Arguments) -> Arguments:
    return arguments.map(lambda _, x: site.put(x))
