"""A plugin's faster version of one operation."""

import inspect
import sys
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any


@dataclass
class Kernel:
    """A kernel with more to say than a plain function can. Give ``function`` or ``prepare``.

    Either has the operation's signature. It may leave out arguments that have defaults, and is
    then offered only the calls in which they have them.
    """

    function: Callable[..., Any] | None = None
    """Returns the result, or ``NotImplemented`` to decline."""
    _: KW_ONLY
    prepare: Callable[..., Any] | None = None
    """Runs once for each new `Backend.call_key` and settings, in place of ``function``. It
    declines, or returns the function that such calls use, which gets the operands alone."""
    thresholds: Collection[int] = ()
    """Counts of values at which it changes course. The suite tests both sides of each."""
    targets: Collection[str] | None = None
    """The targets that it serves, where a name covers its numbered devices. None is all."""
    narrow_weights: bool = False
    """Whether it reads a half-precision weight under a wider input. If not, it gets a wide copy."""
    checks_indices: bool = False
    """Whether it raises `IndexError` for every bad index that it can read, which saves a pass."""
    ordinary: bool = False
    """Whether it takes ordinary input only, as a vendor's fused kernel does. arraybridge then keeps
    its conventions around it: hidden NaN, queries that see nothing, constant rows and ``eps=0``."""
    plugin: str = field(default="", repr=False)
    """Filled in by arraybridge."""

    def __post_init__(self) -> None:
        self.entry: Callable[..., Any] = self.prepare or self.function or _not_given()
        if self.ordinary and self.prepare:
            raise TypeError("Kernel: an ordinary kernel needs a function, not prepare")
        try:
            parameters = list(inspect.signature(self.entry).parameters.values())
        except ValueError:  # some functions written in C do not tell
            parameters = list(inspect.signature(_anything).parameters.values())
        kinds = {p.kind for p in parameters}
        self.positions = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.keywords = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ]
        self.spare_positions = sys.maxsize if inspect.Parameter.VAR_POSITIONAL in kinds else 0
        self.any_keyword = inspect.Parameter.VAR_KEYWORD in kinds

    def serves(self, target: str) -> bool:
        """Whether it is meant to run on a target."""
        return self.targets is None or any(f"{target}:".startswith(f"{t}:") for t in self.targets)


def _anything(*args: object, **kwargs: object) -> None: ...


def _not_given() -> Any:
    raise TypeError("Kernel: give a function, or prepare")


def as_kernel(offered: Kernel | Callable[..., Any], plugin: str) -> Kernel:
    """A hook's answer as a `Kernel`. A plain function may carry its fields as attributes."""
    if isinstance(offered, Kernel):
        return replace(offered, plugin=plugin)
    return Kernel(
        offered,
        thresholds=getattr(offered, "thresholds", ()),
        targets=getattr(offered, "targets", None),
        narrow_weights=bool(getattr(offered, "narrow_weights", False)),
        plugin=plugin,
    )
