"""All that is known about proving one operation right."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from .._base.dtypes import FLOATS
from .arguments import Arguments, Builder
from .draw import Draw
from .verdict import Expected, ExpectedTuple

SMALL = (6, 38)  # a width that leaves a tail after vectors of any length


@dataclass(frozen=True)
class Sample:
    """A kind of call, which becomes one case of the suite for each of its dtypes."""

    name: str
    build: Builder
    dtypes: Sequence[str] = FLOATS
    _: KW_ONLY
    size: tuple[int, int] = SMALL
    """The count and the width. Samples should share them, as some libraries compile for each."""
    vary: Sequence[Literal["layouts", "values", "sizes"]] = ()
    """Repeat it in every memory layout, with special values in each floating operand, or on both
    sides of each of a kernel's thresholds."""
    bench: str = ""
    """``"small"`` or ``"large"`` if asv is to time it in float32."""
    large: bool = False
    """Whether it is too much work for pure Python."""
    may_need_kernel: bool = False
    """Whether the body may fail it with a library's own functions, if a kernel takes the call."""


def typical(
    build: Builder, large: tuple[int, int] = (512, 1536), size: tuple[int, int] = SMALL
) -> Iterator[Sample]:
    """The usual call: small, in every dtype and variation, and at a model's size."""
    yield Sample("typical", build, size=size, vary=("layouts", "values", "sizes"), bench="small")
    yield Sample(
        "model size", build, ("float32", "bfloat16"), size=large, bench="large", large=True
    )


class Example(NamedTuple):
    """A call whose outcome is known without the reference. Examples of one name form one case."""

    name: str
    arguments: Arguments
    result: object = None
    """An array, or a list that stands for one of the operands' dtype."""
    exact: bool = False
    raises: type[Exception] | None = None
    """With a ``result`` too, the call raises only where the first operand's values can be read."""
    mentions: str = ""
    """A word of the error's message."""


class Scaling(NamedTuple):
    """How ``arraybridge bench`` makes a call of size ``n``."""

    inputs: str
    """Their description, such as ``"n x n"``."""
    power: int
    """The work is proportional to this power of ``n``."""
    build: Callable[[Draw, int], Arguments]


@dataclass(frozen=True, kw_only=True)
class Proof:
    """An operation's reference, bound and cases. Every part may be left out.

    >>> import numpy as np
    >>> from arraybridge.testing import call
    >>> proof = Proof(
    ...     reference=lambda x: x * np.tanh(np.logaddexp(0, x)),
    ...     cases=[Sample("far from zero", lambda d, n, w: call(d(n, w, scale=100)))],
    ... )
    """

    reference: Callable[..., object] | None = None
    """A NumPy function with the operation's signature. It gets floating arrays in a wider dtype.
    The default is the operation's own body."""
    bound: Callable[..., object] | None = None
    """With the same arguments: how many roundings of 1 each element may be off by. The default is
    estimated from how far small errors in the inputs and in each step move that element."""
    expected: Callable[..., Expected | ExpectedTuple] | None = None
    """In place of those two: gets a `Precision` and then the arguments as they were given."""
    cases: Sequence[Sample] = ()
    """If none is a `typical` one, the suite adds general ones that suit the signature."""
    gradients: Mapping[str, Builder] = field(default_factory=dict)
    """Calls to differentiate besides the typical one. The loss ignores the result's first row."""
    examples: Sequence[Example] = ()
    bad_inputs: Sequence[Arguments] = ()
    """Calls that must raise `ShapeError`."""
    empty_inputs: Sequence[Arguments] = ()
    """Calls with an empty axis."""
    scaling: Scaling | None = None
    """The default is the typical call with a count and a width of ``n``."""
    counts: Callable[..., Sequence[int]] = lambda first, *_, **__: [first.size]
    """With the operation's arguments: each count that a kernel's thresholds may refer to."""
