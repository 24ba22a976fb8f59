"""Sort a function's parameters into operands and settings."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from .operands import ROLES, Role, RoleName

Values = tuple[Any, ...]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and the keyword arguments of a call."""
Split = Callable[..., tuple[Values, Values, Values]]

__type = type
"""For generated code, whose parameters may hide ``type``. A compiler looks for it here."""


def roles_of(
    op: str, signature: inspect.Signature, declared: Mapping[str, RoleName] | None
) -> dict[str, Role]:
    """Each operand's role, in the order of the parameters."""
    parameters = signature.parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        raise TypeError(f"operation: {op} must name each of its settings, and cannot take **kwargs")
    if declared is None:
        declared = {name: "any" for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY}
    for name, role in declared.items():
        if name not in parameters or role not in ROLES:
            raise TypeError(
                f"operation: {op} declares {name!r} as {role!r}, but its parameters are "
                f"{', '.join(parameters)}, and the roles are {', '.join(ROLES)}"
            )
    if not declared:
        raise TypeError(f"operation: {op} needs an operand; positional parameters are arrays")
    return {
        name: ROLES[declared[name]]._replace(optional=p.default is None)
        for name, p in parameters.items()
        if name in declared
    }


def converters(
    op: str, signature: inspect.Signature, operands: Mapping[str, Role]
) -> tuple[Split, Callable[[Values, Values], Arguments]]:
    """Two functions: from a call's arguments to its operands, settings and their types, and back.

    They are compiled from the parameters' names, as a dataclass's methods are, since
    ``Signature.bind`` takes longer than a whole small call. For softmax they are::

        def softmax(x, axis=-1, *, where=None):
            return (x, where), (axis,), (type(axis),)

        def join(operands, settings):
            (x, where), (axis,) = operands, settings
            return (x, axis), {"where": where}
    """
    parameters = list(signature.parameters.values())

    def listed(chosen: list[Parameter]) -> str:
        return f"({''.join('*' * (p.kind is p.VAR_POSITIONAL) + f'{p.name}, ' for p in chosen)})"

    named = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    bare = inspect.Signature([Parameter(p.name, p.kind) for p in parameters])
    parts = ", ".join(
        listed([p for p in parameters if (p.name in operands) == wanted]) for wanted in (1, 0)
    )
    keywords = ", ".join(f"{p.name!r}: {p.name}" for p in named)
    types = "".join(f"__type({p.name}), " for p in parameters if p.name not in operands)
    scope: dict[str, Any] = {"__name__": __name__, "__type": __type}
    exec(
        f"def split{bare}: return {parts}, ({types})\n"
        f"def join(__operands, __settings): {parts} = __operands, __settings; "
        f"return {listed([p for p in parameters if p not in named])}, {{{keywords}}}",
        scope,
    )
    split, defaults = scope["split"], [p for p in parameters if p.default is not p.empty]
    split.__qualname__ = op  # Python's own errors for wrong arguments then name the operation
    split.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
    split.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
    return split, scope["join"]
