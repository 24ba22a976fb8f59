"""What the kernels need from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar

from ._layout import Layout

if TYPE_CHECKING:
    from ._kernels import Entry
    from ._program import Program
    from ._team import Team


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


class Strided(Shaped, Protocol):
    def __getitem__(self, index: Any, /) -> Self: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...


Array = TypeVar("Array", bound=Strided)
Result: TypeAlias = Array | tuple[Array, ...] | NotImplementedType


class Library(ABC, Generic[Array]):
    """How to read, allocate and point at one library's arrays."""

    target: ClassVar[str]
    team: Team | None = None
    """Made, along with the import of Numba, when the first plan is."""

    def tracing(self) -> bool:
        """Whether a compiler is reading this code, which must then go no further."""
        return False

    @abstractmethod
    def takes(self, entry: Entry, operands: Sequence[Array]) -> bool:
        """Whether a kernel may compute this call straight from the operands' memory."""

    def returns(self, entry: Entry, result: Layout) -> bool:
        """Whether the library's users can be handed a result that lies like this."""
        return True

    @abstractmethod
    def layout(self, slot: int, x: Array) -> tuple[Layout, bool]:
        """Describe an operand, and say whether it can be read where it lies."""

    @abstractmethod
    def empty(self, layout: Layout) -> Array: ...

    @abstractmethod
    def new_team(self) -> Team: ...

    @abstractmethod
    def launch(self, program: Program[Array], frame: int, arrays: tuple[Array | None, ...]) -> int:
        """Launch one of a program's frames on the arrays of its slots, and return the status."""

    @abstractmethod
    def single_launch(self, program: Program[Array]) -> Callable[..., Result[Array]]:
        """Return ``program.run`` for one frame and one row-major buffer, spelled out for speed.

        A decoding step makes hundreds of such calls, each of a few microseconds.
        """
