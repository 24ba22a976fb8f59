"""What the kernels need from an array library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import NotImplementedType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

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
    plugin: ClassVar[str]
    """The one that supplies the library's backend."""
    wide_factors: ClassVar[bool] = False
    """Whether a Python number that scales half precision is first rounded only to float32."""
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
    def over(self, memory: NDArray[np.uint8], layout: Layout) -> Array:
        """Make an array on this memory, which runs from its lowest byte to its highest."""

    @abstractmethod
    def address(self, x: Array) -> int: ...

    @abstractmethod
    def table(self, arrays: tuple[Array | None, ...]) -> tuple[int, int, object]:
        """Return the address of a launch's table, the limit on threads, and the table's owner."""

    @abstractmethod
    def begin(self, written: Sequence[Array]) -> bool:
        """Say whether a graph may now write to these inputs, with no error due from the library."""

    @abstractmethod
    def alike(self, arrays: tuple[Array, ...]) -> Callable[[tuple[Array, ...]], bool]:
        """Return a quick test that other arrays differ from these in their values alone."""

    @abstractmethod
    def maker(self, layout: Layout) -> Callable[[], Array]:
        """Return the quickest function that does what `empty` does."""

    def launch(self, program: Program[Array], frame: int, arrays: tuple[Array | None, ...]) -> int:
        """Launch one of a program's frames on the arrays of its slots, and return the status."""
        given, limit, _owner = self.table(arrays)
        return program.team.launch(frame, program.team.address, limit, given)

    @abstractmethod
    def single_launch(self, program: Program[Array]) -> Callable[..., Result[Array]]:
        """Return ``program.run`` for one frame and one row-major buffer, spelled out for speed.

        A decoding step makes hundreds of such calls, each of a few microseconds.
        """

    def tuple_launch(self, program: Program[Array]) -> Callable[..., Result[Array]]:
        """The same for several results. A mixture of experts calls `top_k` in every layer."""
        return program.run
