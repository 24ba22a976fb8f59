"""What a traced function did: its operations and the standard's functions, in order."""

from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from .._backends.registry import library_of
from .._calls.observers import explanation, observed, watching
from .._calls.operation import Operation
from .._calls.plan import Candidate, Plan
from .call_site import replaying


class TraceError(TypeError):
    """A function does something that cannot be compiled, such as reading an array's value."""


class NotReplayable(BaseException):
    """The function does something that no graph holds, so it must run as it is."""


@dataclass(eq=False)
class Value:
    """An array in a graph."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = ()
    """In values, as the eager call had them. Known only in a graph that is `Graph.plain`."""
    base: "Value | None" = None
    """The value whose memory it is a view of. That one has no base."""
    offset: int = 0
    """In values, from the first value of ``base``."""
    scalar: bool = False
    """Whether it is one of NumPy's scalars, as a full reduction gives."""

    @property
    def root(self) -> "Value":
        return self.base or self


def replaced(thing: Any, convert: Callable[[Any], object]) -> Any:
    """Arguments or results with each item converted, also in lists, tuples and dicts."""
    if type(thing) is dict:
        return {name: replaced(item, convert) for name, item in thing.items()}
    if not isinstance(thing, list | tuple):
        return convert(thing)
    return getattr(thing, "_make", type(thing))([replaced(item, convert) for item in thing])


def mapped(thing: Any, kind: type, convert: Callable[[Any], object]) -> Any:
    """The same for the items of one kind."""
    return replaced(thing, lambda item: convert(item) if isinstance(item, kind) else item)


def leaves(thing: Any) -> Iterator[Any]:
    """All that `replaced` converts."""
    if type(thing) is dict or isinstance(thing, list | tuple):
        for item in thing.values() if type(thing) is dict else thing:
            yield from leaves(item)
    else:
        yield thing


@dataclass(eq=False)
class Node:
    """One call."""

    name: str
    """An operation's, a standard function's, or an operator's such as ``"__mul__"``. A method's
    starts with a dot, and that of a library's own function with the library's."""
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    """These two hold a `Value` for each array. An operation's are as its kernels get them."""
    results: tuple[Value, ...] = ()
    mutates: Value | None = None
    location: str = ""
    layer: str = ""
    plugins: frozenset[str] = frozenset()
    """Those that have a kernel for its operation on the graph's target."""

    @property
    def operation(self) -> Operation[..., Any] | None:
        return self.function if isinstance(self.function, Operation) else None

    @cached_property
    def operands(self) -> list[Value]:
        return [x for x in leaves((self.args, self.kwargs)) if isinstance(x, Value)]

    def run(self, arrays: Mapping[Value, Any]) -> tuple[Any, ...]:
        """Make the library's own call, and give an array for each of `results`."""
        args, kwargs = mapped((self.args, self.kwargs), Value, arrays.__getitem__)
        found = tuple(
            [x for x in leaves(self._here(self.function, *args, **kwargs)) if x is not None]
        )
        if [tuple(x.shape) for x in found] != [value.shape for value in self.results]:
            raise TraceError(
                f"compile: the shape of {self.name} at {self.location} depends on an array's values"
            )
        return found

    def _here(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make a call that observers take as coming from this node's line and layer."""
        token = replaying.set((self.location, self.layer))
        try:
            return function(*args, **kwargs)
        finally:
            replaying.reset(token)

    def show(
        self, arrays: Mapping[Value, Any], plugin: str, kernel: Callable[[], tuple[Any, ...]]
    ) -> tuple[Any, ...]:
        """As `run`, for an operation that a runner computes itself: observers see the call, with
        ``kernel`` as the plugin's kernel that takes it."""
        assert self.operation is not None
        args, kwargs = mapped((self.args, self.kwargs), Value, arrays.__getitem__)
        operands, settings, _ = self.operation.split(*args, **kwargs)
        library = library_of(next(x for x in operands if x is not None))
        plan, single = Plan(self.operation, library, operands, settings), len(self.results) == 1
        own = Candidate(plugin, lambda *_: kernel()[0] if single else kernel())
        plan.candidates = [own, *[other for other in plan.candidates if other.plugin != plugin]]
        return tuple(leaves(self._here(observed, plan, operands)))


@dataclass(eq=False)
class Graph:
    """A traced function from a tuple of arrays to a tuple of arrays."""

    target: str
    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    constants: dict[Value, Any] = field(default_factory=dict)
    """Arrays that never change. No node writes to one, and none is an output."""
    frozen: set[Value] = field(default_factory=set)
    """The inputs whose values are the same in every call, and so may be repacked or folded."""
    shared: MutableMapping[Hashable, Any] = field(default_factory=WeakValueDictionary)
    """Where a runner may note what it makes of frozen inputs, for the function's other graphs. It
    holds its values weakly."""
    plain: bool = True
    """Whether its arrays lie in the host's memory, and the values tell all that alias each other
    and the nodes all that they write to. Inputs may overlap each other all the same."""

    @property
    def observed(self) -> bool:
        """Whether a runner must now pass each operation to `Node.show` or `Node.run`."""
        return bool(watching)

    def explain(self, lines: Callable[[], Iterable[str]]) -> None:
        """Tell `explain`, if it is at work, how a runner runs this graph."""
        if (told := explanation.get()) is not None:
            told.update(dict.fromkeys(lines()))

    def run(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Call each node in turn."""
        arrays = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}
        for node, finished in zip(self.nodes, self._finished, strict=True):
            arrays.update(zip(node.results, node.run(arrays), strict=True))
            for value in finished:
                del arrays[value]
        return tuple([arrays[value] for value in self.outputs])

    def seal(self) -> None:
        """Find, for each node, the values that are not needed after it."""
        last = {x: i for i, node in enumerate(self.nodes) for x in (*node.results, *node.operands)}
        self._finished: list[list[Value]] = [[] for _ in self.nodes]
        for value in last.keys() - set(self.outputs):
            self._finished[last[value]].append(value)
