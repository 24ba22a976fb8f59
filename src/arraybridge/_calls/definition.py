"""All that an operation says of itself."""

import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from functools import update_wrapper
from typing import Any, NamedTuple, TypedDict, Unpack

from .._base.types import Shape
from .operands import Role, RoleName
from .signature import Arguments, Values, converters, roles_of


class Work(NamedTuple):
    """What a call costs, whoever runs it."""

    flops: int
    """Floating-point operations in the plain formula. A multiply-add is two, and ``exp`` one."""
    multiply_adds: int = 0
    """Those of its matrix products."""
    read: Mapping[str, int] | None = None
    """How many values it reads of each operand that it does not read whole."""


class Options(TypedDict, total=False):
    """The keywords of `operation`."""

    name: str
    operands: Mapping[str, RoleName]
    extras: Collection[str]
    widens: bool
    check: Callable[..., Mapping[str, Any] | None]
    check_values: Callable[..., None]
    shape: Callable[..., Shape | list[Shape]]
    cost: Callable[..., int | Work]
    ordinary: Callable[..., Any]
    proof: object


class Definition:
    """An operation's parameters, checks, result shape, body, cost and proof."""

    __name__: str
    __qualname__: str

    def __init__(self, body: Callable[..., Any], **options: Unpack[Options]) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__):
            raise TypeError(
                f"operation: {unknown[0]!r} is not one of {', '.join(Options.__annotations__)}"
            )
        update_wrapper(self, body, updated=())  # type: ignore[arg-type]
        self.body = body
        self.name = options.get("name") or self.__name__
        self.signature = inspect.signature(body)
        self.operands = roles_of(self.name, self.signature, options.get("operands"))
        parameters = self.signature.parameters
        self.settings = tuple(name for name in parameters if name not in self.operands)
        self.defaults = {n: p.default for n, p in parameters.items() if p.default is not p.empty}
        self.positional = tuple(n for n, p in parameters.items() if p.kind < p.VAR_POSITIONAL)
        self.variadic = "".join(n for n, p in parameters.items() if p.kind is p.VAR_POSITIONAL)
        self.split, self.join = converters(self.name, self.signature, self.operands)
        self.extras = tuple(options.get("extras", ()))
        self.widens = options.get("widens", True)
        self.check, self.check_values = options.get("check"), options.get("check_values")
        self.shape, self.cost = options.get("shape"), options.get("cost")
        self.ordinary = options.get("ordinary")
        self._proof = options.get("proof")

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # by reference, as for a function

    @property
    def proof(self) -> Any:
        """Its `arraybridge.testing.Proof`, which may be imported now, or None."""
        return pkgutil.resolve_name(self._proof) if isinstance(self._proof, str) else self._proof

    def roles(self, count: int) -> dict[str, Role]:
        """The name and role of each of ``count`` operands. Those of ``*xs`` are xs.0, xs.1, ..."""
        if not self.variadic:
            return self.operands
        numbered = [f"{self.variadic}.{i}" for i in range(count - len(self.operands) + 1)]
        return {
            each: role
            for name, role in self.operands.items()
            for each in (numbered if name == self.variadic else [name])
        }

    def is_default(self, name: str, value: object) -> bool:
        default = self.defaults.get(name, inspect.Parameter.empty)
        plain = isinstance(value, int | float | str) and type(value) is type(default)
        return value is default or (plain and value == default)

    def arguments(self, operands: Values, settings: Values) -> Arguments:
        """A call in the form that kernels get: all arguments, but no extra that has its default."""
        args, kwargs = self.join(operands, settings)
        for name in self.extras:
            if self.is_default(name, kwargs[name]):
                del kwargs[name]
        return args, kwargs

    def by_name(self, operands: Values, settings: Values) -> dict[str, Any]:
        """The same arguments as one dict."""
        names = (*self.roles(len(operands)), *self.settings)
        pairs = zip(names, (*operands, *settings), strict=True)
        return {n: x for n, x in pairs if n not in self.extras or not self.is_default(n, x)}

    def from_names(self, named: Mapping[str, Any]) -> Arguments:
        """The inverse of `by_name`. What is left out has its default."""
        given = {**self.defaults, **named}
        numbered = sum(name.startswith(f"{self.variadic}.") for name in named)
        operands = self.roles(len(self.operands) - 1 + numbered)
        return self.arguments(*(tuple(given[n] for n in ns) for ns in (operands, self.settings)))

    def work(self, *args: Any, **kwargs: Any) -> Work | None:
        """The cost of a checked call, or None if the operation does not say."""
        cost = self.cost(*args, **kwargs) if self.cost else None
        return cost if cost is None or isinstance(cost, Work) else Work(cost)
