"""An operation, and the one path that each of its calls takes."""

from collections.abc import Callable, Hashable
from functools import partial
from numbers import Number
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, overload

from .._backends import untraced
from .._backends.library import Library
from .._backends.loading import libraries, plugins
from .._backends.registry import LIST_BACKEND, is_array, library_of
from .._base.types import Array
from .body import prepare_body
from .definition import Definition, Options
from .observers import observed, unobserved, watching
from .operands import reconcile
from .plan import Plan
from .signature import Values

P = ParamSpec("P")
R = TypeVar("R")
ArrayT = TypeVar("ArrayT", bound=Array)

MOST_KNOWN = 4096
"""A library forgets its known calls at this many. A decoding step adds a few."""

_PLAIN = (Number, str, type(None))
"""Settings that a key can stand for."""

operations: dict[str, "Operation[..., Any]"] = {}
"""Every operation that has been defined, by name. The latest of a name has it."""


class Operation(Definition, Generic[P, R]):
    """What `operation` makes of a function. Call it as you would the function."""

    if TYPE_CHECKING:

        @overload
        def __call__(
            self: "Operation[P, Array]", x: ArrayT, /, *args: P.args, **kwargs: P.kwargs
        ) -> ArrayT: ...
        @overload
        def __call__(self, x: Array, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
        @overload
        def __call__(self, x: object, /, *args: object, **kwargs: object) -> Any: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    else:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            operands, settings, types = self.split(*args, **kwargs)
            plan = key = None
            if operands and (name := untraced.backend_name(type(operands[0]))):
                library = libraries[name]
                if (described := library.call_key(operands)) is not None:
                    # The types are there since True equals 1, which the checks refuse as an axis.
                    key = (self, described, settings, types)
                    try:
                        plan = library.known.get(key)
                    except TypeError:  # a setting is a list or an array, or a size is a symbol
                        key = None
            if plan is None:
                return self._new_call(operands, settings, key)
            return plan.run(operands) if plan.direct and not watching else _run(plan, operands)

    def _again(self, operands: Values, settings: Values) -> Any:
        args, kwargs = self.join(operands, settings)
        return self(*args, **kwargs)

    def _new_call(self, given: Values, settings: Values, key: Hashable | None) -> Any:
        """Convert the operands if need be, then check the call and plan it."""
        if key is not None and not all(map(_tells_apart, settings)):
            spelt = _spelt(settings)
            key = None if spelt is None else (key, spelt)
            if plan := library_of(given[0]).known.get(key):
                return _run(plan, given)
        library, operands = reconcile(self.name, self.roles(len(given)), given)
        if any(old is not new for old, new in zip(given, operands, strict=True)):
            result = self._again(operands, settings)
            lists = library.name == LIST_BACKEND and not any(map(is_array, given))
            return self._as_lists(library, operands, settings, result) if lists else result
        plan = Plan(self, library, operands, settings)
        if key is not None:
            if len(library.known) >= MOST_KNOWN:
                library.known.clear()
            library.known[key] = plan
        return _run(plan, operands)

    def _as_lists(self, library: Library, operands: Values, settings: Values, result: Any) -> Any:
        """The result of a call on lists alone. Python's integers never wrap, so these may not."""
        if isinstance(result, tuple):
            return tuple([part.tolist() for part in result])
        xp, roles = library.xp, self.roles(len(operands)).values()
        numbers = [
            role.name == "number" and x is not None for role, x in zip(roles, operands, strict=True)
        ]
        if result.dtype == xp.int64 and any(numbers) and 0 not in result.shape:
            sizes = [
                xp.abs(xp.astype(x, xp.float64)) if number else x
                for x, number in zip(operands, numbers, strict=True)
            ]
            with unobserved():
                if float(xp.max(self._again(tuple(sizes), settings))) >= 2.0**63:
                    raise OverflowError(
                        f"{self.name}: these integers' products and sums pass int64; give floats"
                    )
        return result.tolist()


def _run(plan: Plan, operands: Values) -> Any:
    operands = plan.viewed(operands)
    result = observed(plan, operands) if watching else plan.run(operands)
    return result if plan.result_view is None else plan.result_view(result)


def _tells_apart(setting: object) -> bool:
    """Whether equality and the type say all about a setting. 0.0 equals -0.0, and (1,) (True,)."""
    return isinstance(setting, _PLAIN) and (type(setting) in (bool, int) or setting != 0)


def _spelt(setting: object) -> object:
    """What equality overlooks in a setting. None if it could change unseen, as an array can."""
    if not isinstance(setting, tuple):
        return repr(setting) if isinstance(setting, _PLAIN) else None
    items = tuple(map(_spelt, setting))
    return None if None in items else items


@overload
def operation(body: Callable[Concatenate[Any, P], R], /) -> Operation[P, R]: ...
@overload
def operation(
    **options: Unpack[Options],
) -> Callable[[Callable[Concatenate[Any, P], R]], Operation[P, R]]: ...
def operation(body: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make an operation of a function that is written against the Array API standard.

    Positional parameters are arrays, and keyword-only ones are settings. Plugins can offer
    kernels for it, and `explain`, `profile`, `crosscheck` and `record` see it as one step.

    >>> from arraybridge import explain, namespace
    >>> @operation
    ... def softsign(x):
    ...     return x / (1 + namespace(x).abs(x))
    >>> softsign([1, -3]), explain(softsign, [1])
    ([0.5, -0.75], 'softsign on python: portable')

    Each option may be left out. The functions among them have the operation's signature.

    - ``name``: what plugins and recordings call it; by default the function's name.
    - ``operands``: the parameters that are arrays, with each one's role. All others are settings.
    - ``check``: raises for bad shapes or settings, and reads no values. It may return a dict with
      settings in their normal form, and with functions that make a view of an operand, or of the
      result under ``"return"``.
    - ``check_values``: raises for bad values. It runs on every call.
    - ``shape``: gives the result's shape, or a list of shapes for a tuple of results.
    - ``cost``: gives the number of floating-point operations.
    - ``ordinary``: keeps the operation's conventions around a `Kernel` that takes ordinary input
      only. It gets that kernel before the arguments, and may return ``NotImplemented``.
    - ``proof``: an `arraybridge.testing.Proof`, or ``"module:name"`` to import one when needed.
    - ``widens``: False if the body takes half precision as it is, to move it or to widen a part.
    - ``extras``: keyword parameters that are left out of calls to kernels and to these functions
      while they have their default. Use it for a parameter that is added later.
    """
    if body is None:
        return partial(operation, **options)
    made: Operation[..., Any] = Operation(body, **options)
    # Kernels are found by name, and those of a built-in operation would compute something else.
    if made.name in operations and _is_built_in(operations[made.name]):
        made.name = f"{made.__module__}.{made.name}"
    operations[made.name] = made
    return made


def _is_built_in(op: Definition) -> bool:
    return op.__module__.startswith("arraybridge._ops.")


def installed() -> dict[str, Operation[..., Any]]:
    """The built-in operations, and those that plugins publish."""
    published = plugins().listed("arraybridge_operations", Operation)
    return {op.name: op for op in (*filter(_is_built_in, operations.values()), *published)}


def portable(op: "str | Operation[..., Any]", /, *args: Any, **kwargs: Any) -> Any:
    """Run an operation's portable body on checked arguments, for a kernel to repair its result."""
    found = operations[op] if isinstance(op, str) else op
    operands, settings, _ = found.split(*args, **kwargs)
    library = library_of(next(x for x in operands if x is not None))
    return prepare_body(found, library, operands, settings)(*operands)
