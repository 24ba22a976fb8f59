"""The kinds of case."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

import arraybridge as ab

from ..._base.dtypes import FLOATS
from ..._proofs import Expected, expect
from .draw import Draw
from .layouts import lay_out, repeated
from .site import Site, Skip

SINGLE = ("float32",)
WIDE = ("float32", "float64")
SMALL = (6, 38)  # a width that leaves a tail after vectors of any length


class Arguments(NamedTuple):
    """The arguments of one public call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def arrays(self) -> list[Any]:
        return [x for x in (*self.args, *self.kwargs.values()) if ab.is_array(x)]

    def map(self, convert: Callable[..., Any]) -> "Arguments":
        """Replace each array by ``convert(position, array)``."""
        values = [*self.args, *self.kwargs.values()]
        new = [convert(i, x) if ab.is_array(x) else x for i, x in enumerate(values)]
        count = len(self.args)
        return Arguments(tuple(new[:count]), dict(zip(self.kwargs, new[count:], strict=True)))


def call(*args: Any, **kwargs: Any) -> Arguments:
    return Arguments(args, kwargs)


Builder = Callable[..., Arguments]
"""Gets a `Draw`, a count and a width."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """One thing to check on a target, and for some cases to time there."""

    op: str
    """An operation, a layer or another public name."""
    name: str
    dtype: str = ""
    """The result's dtype; empty for a rule."""
    bench: str = ""
    """``"small"`` or ``"large"`` for the typical calls that benchmarks time."""
    large: bool = False
    """Whether it is too much work for pure Python."""

    @property
    def id(self) -> str:
        return "/".join(part for part in (self.op, self.name, self.dtype) if part)

    def renamed(self, name: str, bench: str = "") -> Self:
        return replace(self, name=name, bench=bench)

    def admit(self, site: Site) -> None:
        """Raise `Skip` if the case does not apply."""
        if self.dtype:
            site.need(self.dtype)
        if self.large and site.slow:
            raise Skip("too large for pure Python")

    def prepare(self, target: str) -> Callable[[], Any]:
        """Put the inputs on a target, and return a function that makes the call and waits for it.

        Raises `Skip`, a `NotImplementedError`, if the case does not apply to the target.
        """
        site = Site(target)
        self.admit(site)
        run, finish = self.stage(site), site.backend.finish
        return lambda: finish(run())

    def stage(self, site: Site) -> Callable[[], Any]:
        raise Skip("a rule has no call to time")


@dataclass(frozen=True, kw_only=True)
class Rule(Case):
    """A function that raises if the target breaks a rule."""

    check: Callable[[Site], Any]


@dataclass(frozen=True, kw_only=True)
class Layer(Case):
    """A layer's call, with its right answer."""

    build: Callable[[Site, Draw, int, int], tuple[Callable[[], Any], Callable[[], Expected]]]
    size: tuple[int, int]

    def make(self, site: Site) -> tuple[Callable[[], Any], Callable[[], Expected]]:
        return self.build(site, Draw(self.id, self.dtype), *self.size)

    def stage(self, site: Site) -> Callable[[], Any]:
        return self.make(site)[0]


@dataclass(frozen=True, kw_only=True)
class Numeric(Case):
    """An operation's call, to be judged by the reference."""

    build: Builder
    size: tuple[int, int] = SMALL
    layout: str = ""
    laid_out: Sequence[int] = ()
    """The positions of the arguments that have the layout."""

    def resized(self, count: int, width: int) -> Self:
        return replace(self, size=(count, width))

    def arguments(self) -> Arguments:
        """The call's arguments, on the host."""
        with np.errstate(all="ignore"):
            given = self.build(Draw(f"{self.op}/{self.name}", self.dtype), *self.size)
        if self.layout == "broadcast":
            return given.map(lambda i, x: repeated(x) if i in self.laid_out else x)
        return given

    def placed(self, site: Site, host: Arguments) -> Arguments:
        return host.map(lambda i, x: lay_out(site, x, self.layout if i in self.laid_out else ""))

    def stage(self, site: Site) -> Callable[[], Any]:
        args, kwargs = self.placed(site, self.arguments())
        return partial(getattr(ab, self.op), *args, **kwargs)


# The public defaults, stated apart from the front end so that a wrong one there shows.
_DEFAULTS: dict[str, Arguments] = {
    "linear": call(..., ..., None),
    "quantized_linear": call(..., ..., ..., None),
    "softmax": call(..., -1, where=None),
    "log_softmax": call(..., -1, where=None),
    "layer_norm": call(..., None, None, eps=1e-5),
    "rms_norm": call(..., None, eps=1e-6),
    "gelu": call(approximate=False),
    "rope": call(base=10000.0, interleaved=False),
    "attention": call(mask=None, causal=False, scale=None),
}


def answer(op: str, dtype: str, host: Arguments, *, strict: bool = False) -> Expected:
    """The reference for a public call whose result has this dtype."""
    defaults = _DEFAULTS.get(op, call())
    args = [*host.args, *defaults.args[len(host.args) :]]
    kwargs = defaults.kwargs | host.kwargs
    if op != "embedding":
        args[0] = args[0].astype(dtype)
    if op == "attention" and kwargs["scale"] is None:
        kwargs["scale"] = args[0].shape[-1] ** -0.5
    return expect(op, args, kwargs, strict=strict)


def family(op: str) -> Callable[..., Iterator[Numeric]]:
    """A function that makes a case of ``op`` in each of some dtypes."""

    def add(
        name: str, build: Builder, dtypes: Sequence[str] = FLOATS, **more: Any
    ) -> Iterator[Numeric]:
        return (Numeric(op=op, name=name, dtype=dtype, build=build, **more) for dtype in dtypes)

    return add


def typical(
    op: str, build: Builder, large: tuple[int, int], size: tuple[int, int] = SMALL
) -> Iterator[Numeric]:
    """The usual call: small in every dtype, and at a model's size in two."""
    for case in family(op)("typical", build, size=size):
        yield replace(case, bench="small") if case.dtype == "float32" else case
    add = partial(family(op), "model size", build, size=large, large=True)
    yield from add(SINGLE, bench="large")
    yield from add(("bfloat16",))
