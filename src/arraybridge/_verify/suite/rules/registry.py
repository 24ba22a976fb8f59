"""Collects the rules of layers, transfers and files."""

from collections.abc import Callable

from ..case import Rule
from ..target import Target

RULES: list[Rule] = []


def rule(op: str) -> Callable[[Callable[[Target], None]], None]:
    """Enter ``function(target)`` as a rule of ``op``, under the function's name."""
    return lambda check: RULES.append(Rule(op=op, name=spaced(check), check=check))


def spaced(function: Callable[..., None]) -> str:
    return function.__name__.replace("_", " ")
