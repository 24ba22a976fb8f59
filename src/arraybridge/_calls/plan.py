"""All that can be settled about a call without its values: its checks, and what may run it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._backends.kernel import Kernel
from .._backends.library import Library
from .body import prepare_body
from .definition import Definition
from .operands import Role
from .signature import Values

PORTABLE = "portable"
"""Stands in place of a plugin's name where the portable body took a call."""


class Candidate:
    """A kernel or the body, as a function of the operands alone. It may decline."""

    def __init__(self, plugin: str, run: Callable[..., Any]) -> None:
        self.plugin = plugin
        self.run = run


class Plan:
    """A call that has passed its checks. It serves later calls too, so it holds no array."""

    def __init__(
        self, operation: Definition, library: Library, operands: Values, settings: Values
    ) -> None:
        args, kwargs = operation.arguments(operands, settings)
        changes = (operation.check(*args, **kwargs) if operation.check else None) or {}
        roles = operation.roles(len(operands))
        self.operation, self.library = operation, library
        self.settings = tuple(
            [changes.get(n, settings[i]) for i, n in enumerate(operation.settings)]
        )
        self.views = [(i, changes[name]) for i, name in enumerate(roles) if name in changes]
        self.result_view = changes.get("return")
        self.direct = not (self.views or self.result_view)
        """Whether `run` is all that a call has left to do."""

        arrays = [x for x in operands if x is not None]
        empty = any(0 in x.shape for x in arrays)
        label = library.device_of(arrays[0])
        offers = [
            self._offer(kernel, operands)
            for kernel in (() if empty else library.kernels.get(operation.name, ()))
            if label is None or kernel.serves(library.target(label))
        ]
        body = Candidate(PORTABLE, self._prepare_body)
        body.run = partial(self._prepare, body, self._prepare_body)
        self.candidates = [*[offer for offer in offers if offer is not None], body]

        if library.record:
            self.candidates = [Candidate("", partial(library.record, operation, self.settings))]

    def viewed(self, operands: Values) -> Values:
        """The operands as kernels get them."""
        for at, view in self.views:
            operands = (*operands[:at], view(operands[at]), *operands[at + 1 :])
        return operands

    def run(self, operands: Values, taken_by: list[str] | None = None) -> Any:
        """The result of the first candidate that accepts, whose plugin joins ``taken_by``."""
        for candidate in self.candidates:
            if (result := candidate.run(*operands)) is not NotImplemented:
                break
        if taken_by is not None:
            taken_by.append(candidate.plugin)
        return result

    def _prepare(self, candidate: Candidate, prepare: Callable[..., Any], *operands: Any) -> Any:
        """A kernel is prepared only once a call reaches it, since that may compile."""
        if (prepared := prepare(*operands)) is NotImplemented:
            self.candidates = [other for other in self.candidates if other is not candidate]
            return prepared
        candidate.run = prepared
        return prepared(*operands)

    def _prepare_body(self, *operands: Any) -> Callable[..., Any]:
        return self._guarded(prepare_body(self.operation, self.library, operands, self.settings))

    def _guarded(self, run: Callable[..., Any], *, raises: bool = False) -> Callable[..., Any]:
        """Check values before ``run``, or afterwards to explain an error that it ``raises``."""
        operation, settings = self.operation, self.settings
        if (check_values := operation.check_values) is None:
            return run

        def check(operands: Values) -> None:
            args, kwargs = operation.arguments(operands, settings)
            check_values(*args, **kwargs)

        def guarded(*operands: Any) -> Any:
            if not raises:
                check(operands)
            try:
                return run(*operands)
            except IndexError:
                check(operands)
                raise

        return guarded

    def _offer(self, kernel: Kernel, operands: Values) -> Candidate | None:
        """A kernel as a candidate, if its signature can express the call."""
        operation, settings = self.operation, self.settings
        roles, join, entry = operation.roles(len(operands)), operation.join, kernel.entry
        widened = _same if kernel.narrow_weights else _widening(self.library, roles, operands)
        guarded = partial(self._guarded, raises=kernel.checks_indices)
        if kernel.ordinary and operation.ordinary:
            return Candidate(kernel.plugin, guarded(widened(partial(self._ordinary, kernel))))
        if (fit := _fit(operation, kernel, operands, settings)) is None:
            return None
        (args, kwargs), (count, unnamed, left_out) = join(operands, settings), fit

        def with_settings(*operands: Any) -> Any:
            args, kwargs = join(operands, settings)
            for name in unnamed:
                del kwargs[name]
            return entry(*args[:count], **kwargs)

        run: Callable[..., Any] = with_settings
        if count == len(args) == len(operands) and not any(name in roles for name in kwargs):
            run = partial(entry, **{name: kwargs[name] for name in kwargs if name not in unnamed})
        taken = [i for i, name in enumerate(roles) if name not in left_out]

        def prepare(*operands: Any) -> Any:
            if (prepared := widened(run)(*operands)) is NotImplemented:
                return prepared
            whole = len(taken) == len(operands)
            return guarded(
                widened(prepared if whole else lambda *xs: prepared(*[xs[i] for i in taken]))
            )

        candidate = Candidate(kernel.plugin, guarded(widened(run)))
        if kernel.prepare:
            candidate.run = partial(self._prepare, candidate, prepare)
        return candidate

    def _ordinary(self, kernel: Kernel, *operands: Any) -> Any:
        """The kernel's signature need only express the call that the operation makes of it."""
        operation, backend = self.operation, self.library.backend
        assert operation.ordinary

        def fitted(*args: Any, **kwargs: Any) -> Any:
            operands, settings, _ = operation.split(*args, **kwargs)
            if (fit := _fit(operation, kernel, operands, settings)) is None:
                return NotImplemented
            args, kwargs = operation.join(operands, settings)
            return kernel.entry(
                *args[: fit[0]], **{n: kwargs[n] for n in kwargs if n not in fit[1]}
            )

        args, kwargs = operation.arguments(operands, self.settings)
        with backend.device_scope(operands[0]):
            return self.library.quietly(partial(operation.ordinary, fitted, *args, **kwargs))


def _fit(
    operation: Definition, kernel: Kernel, operands: Values, settings: Values
) -> tuple[int, list[str], dict[str, Any]] | None:
    """How many positional arguments a kernel takes, the keywords that it does not name, and all
    that it leaves out. None if one of those lacks its default."""
    args, kwargs = operation.join(operands, settings)
    room = len([name for name in kernel.positions if name not in kwargs])
    count = min(len(args), room + kernel.spare_positions)
    unnamed = [name for name in kwargs if name not in kernel.keywords]
    if kernel.any_keyword:
        given = operation.arguments(operands, settings)[1]
        unnamed = [name for name in unnamed if name not in given]
    left_out = dict(zip(operation.positional[count:], args[count:], strict=False))
    left_out.update({name: kwargs[name] for name in unnamed})
    if len(args) > max(count, len(operation.positional)) or not all(
        operation.is_default(name, value) for name, value in left_out.items()
    ):
        return None
    return count, unnamed, left_out


def _same(run: Callable[..., Any]) -> Callable[..., Any]:
    return run


def _widening(
    library: Library, roles: dict[str, Role], operands: Values
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A wrapper that spares a kernel the weights that are narrower than their input."""
    given = [(role.name, x) for role, x in zip(roles.values(), operands, strict=True)]
    wide = [x.dtype for role, x in given if role == "float" and x is not None][:1]
    narrow = [role == "weight" and x is not None and [x.dtype] != wide for role, x in given]
    if not (wide and any(narrow)):
        return _same
    return lambda run: (
        lambda *xs: run(*[library.cast(x, wide[0]) if narrow[i] else x for i, x in enumerate(xs)])
    )
