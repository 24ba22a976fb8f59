"""A job: the declared fields through which a planner passes sizes and memory to its kernel."""

import dataclasses
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Generic,
    NamedTuple,
    TypeAlias,
    TypeVar,
    dataclass_transform,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

from ._layout import Axes, Layout
from ._simd import Machine, Pointer, Value, Variable, Walk

Given = TypeVar("Given")
Seen = TypeVar("Seen")


class Scratch(NamedTuple):
    """Memory that each thread has to itself. It keeps nothing from one task to the next."""

    dtype: str
    length: int


class Field(Generic[Given, Seen]):
    """A field that is read at run time: a planner gives one type, and the kernel sees another."""

    if TYPE_CHECKING:

        def __set__(self, job: object, value: Given) -> None: ...
        def __get__(self, job: object, owner: object) -> Seen: ...


Int: TypeAlias = Field[int, Value]
Float: TypeAlias = Field[float, Value]
Offsets: TypeAlias = Field[Axes, Walk]
Memory: TypeAlias = Field[Layout | Scratch | NDArray[np.float64 | np.int64], Pointer]
Memories: TypeAlias = Field[tuple[Layout, ...], list[Pointer]]
OptionalMemory: TypeAlias = Field[Layout | None, Pointer | None]


@dataclass_transform(kw_only_default=True)
class _Declared:
    constants: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(kw_only=True, eq=False)(cls))  # type: ignore[arg-type]
        cls.constants = frozenset(f.name for f in fields if get_origin(f.type) is not Field)


class Job(_Declared):
    """What all the tasks of one step share. Each kernel declares its fields in a subclass.

    A field of a plain type, such as ``int``, is a constant: the kernel is compiled anew for each of
    its values. So is the dtype of each piece of memory, and whether an optional one is there.
    """

    real: str
    """The dtype of the arithmetic."""

    def enter(self, machine: Machine) -> None:
        """Begin to emit a task."""
        self.machine = machine
        self.lanes = machine.lanes(self.real)
        self.flag = Variable(0)
        """A task sets this to 1 to ask for the plan's repair."""


AnyJob = TypeVar("AnyJob", bound=Job)
Kernel: TypeAlias = Callable[[AnyJob, Value], None]
"""Emits the code of one task, given the job and the task's number."""
