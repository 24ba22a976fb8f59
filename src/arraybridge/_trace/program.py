"""One compiled form of a function: for one combination of shapes, dtypes and settings."""

import threading
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from itertools import chain, starmap
from types import FunctionType
from typing import Any, NamedTuple

from .._backends.library import Library
from .._backends.loading import plugins
from .._calls.observers import unobserved
from .._layers.cache_buffers import Tokens
from .._layers.holders import SEQUENCES
from .call_site import LayerNamer, describe
from .copies import Copy, put
from .graph import Graph, NotReplayable, TraceError
from .lending import Lent, arrays_in, give_back, names_of, traced
from .results import Build, Outcome, Recipe
from .snapshot import Ignored
from .tracer import Tracer


class Call(NamedTuple):
    """One call of a compiled function."""

    things: tuple[Any, ...]
    """The function, its positional arguments and its keyword ones."""
    arrays: list[Any]
    """Those that the things reach, apart from the caches'."""
    weights: list[bool]
    lent: list[Lent]


class Program:
    """A function on its way to being compiled. `Backend.jit` chooses one of three ways."""

    def __init__(
        self,
        library: Library,
        call: Call,
        ignored: Ignored,
        frozen: MutableMapping[Hashable, Any] | None,
    ) -> None:
        """``frozen`` is None, or under ``freeze=True`` the function's `Graph.shared`."""
        self.arrays = self._inputs(call)
        """The first call's arrays, until it is compiled."""
        self.donated: list[int] = []
        """The places of the arguments that are not used after the call, so that a result may
        take their memory."""
        place = len(call.arrays)
        for lent in call.lent:
            self.donated += range(place, place + len(Tokens._fields))
            place += len(names_of(lent.cache))
        self.most: list[int] | None = None
        """For each cache, the most tokens that the function adds to it."""
        self.lengths: list[tuple[int, int]] = []
        """The place and the length of each cache that must be as long as in the trace."""
        self.direct: Callable[..., Any] | None = None
        self.fits: Callable[[tuple[Any, ...]], bool] = lambda arrays: False
        """A runner's quick test that a call's arrays are just like the first call's."""
        self.replaces = True
        """Whether a call destroys the caches' buffers and returns new ones."""
        self._library, self._ignored, self._frozen = library, ignored, frozen
        self._thread = threading.local()
        self._thread.call = call
        self._build: Build
        self._buffers: list[list[int]] = []

    def flat(self, *reading: type[Exception] | str) -> Callable[..., tuple[Any, ...]]:
        """The function from arrays to a tuple of arrays, for a compiler that runs it on its own
        stand-ins. When code reads the value of one, it raises an error that ``reading`` names by
        its type or by words of its message."""

        def run(*arrays: Any) -> tuple[Any, ...]:
            try:
                return self._flat(arrays)
            except Exception as error:
                if not any(
                    sign in str(error) if isinstance(sign, str) else isinstance(error, sign)
                    for sign in reading
                ):
                    raise
                raise TraceError(
                    f"compile: the function reads an array's value: {describe(error)}"
                ) from error

        return run

    def whole(self, compiler: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """Leave all to a compiler that reads Python and watches for changes by itself."""
        self.direct = compiler(_called())

    def traced(self) -> Callable[..., Any] | None:
        """Trace it with arraybridge's stand-ins, for arrays that lie in the host's memory.

        The graph goes to the hook ``arraybridge_runner``, and else is run node by node.
        """
        library, call = self._library, self._thread.call
        tracer = Tracer(library, library.target_of(self.arrays[0]))
        tracer.layers = LayerNamer(caller=self._flat.__code__)
        inputs = [tracer.input(x) for x in self.arrays]
        try:
            with unobserved(), tracer.running():
                graph = tracer.finish(self._flat(inputs))
        except NotReplayable:
            return None
        if self._frozen is not None:
            graph.shared = self._frozen
            written = {node.mutates.root for node in graph.nodes if node.mutates}
            weights = zip(graph.inputs, call.weights, strict=False)
            graph.frozen = {value for value, weight in weights if weight} - written
        self.replaces, run = False, _runner(graph)
        self.fits = getattr(run, "fits", self.fits)
        return lambda *arrays: run(arrays)

    def run(self, compiled: Callable[..., Any], call: Call) -> Any:
        self._thread.call = call  # a compiler may trace again at any time
        done: list[Sequence[Any]] = []
        try:
            # Ctrl-C is raised between Python's steps. This one step calls and keeps the result.
            done.extend(starmap(compiled, [self._inputs(call)]))
            sharers = self._give_back(call, done[0])
        except KeyboardInterrupt:
            for arrays in done:
                self._give_back(call, arrays)
            raise
        finally:
            self._thread.call = None
        return self._build(Outcome(done[0], call.lent, sharers))

    def _give_back(self, call: Call, arrays: Sequence[Any]) -> list[list[Any]] | None:
        if not self.replaces:
            return None
        returned = zip(call.lent, self._buffers, strict=True)
        return [give_back(lent, Tokens(*[arrays[i] for i in at])) for lent, at in returned]

    @staticmethod
    def _inputs(call: Call) -> list[Any]:
        return [*call.arrays, *chain.from_iterable([arrays_in(lent.arrays) for lent in call.lent])]

    def _flat(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        call: Call = self._thread.call
        replacements = dict(zip(map(id, call.arrays), arrays, strict=False))
        rest, loans = iter(arrays[len(call.arrays) :]), []
        for lent in call.lent:
            replacements[id(lent.cache)], loan = traced(
                lent, {n: next(rest) for n in names_of(lent.cache)}
            )
            loans.append(loan)
        copy = Copy(call.things, replacements)
        function, args, kwargs = copy.roots
        try:
            recipe = Recipe(function(*args, **kwargs), loans)
            self._keep(copy)
        except BaseException:
            copy.undo()
            raise
        self._buffers = [[recipe.place(x) for x in loan.buffers] for loan in loans]
        self._build, self.most = recipe.build, [loan.most for loan in loans]
        self.lengths = [(i, loan.length) for i, loan in enumerate(loans) if loan.exact]
        return tuple(recipe.arrays)

    def _keep(self, copy: Copy) -> None:
        """Keep what the function did to its objects, if later calls need not do the same."""
        changes = [*copy.changes()]
        if copy.drew() or not all(map(copy.only_counts, changes)):
            raise NotReplayable
        for original, holder, key, _, value in changes:
            self._ignored[id(original), None if isinstance(original, SEQUENCES) else key] = original
            if holder is not original:
                put(original, key, value)


def _called() -> Callable[..., Any]:
    """A function with code of its own, since a compiler may limit the versions of each."""

    def call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return FunctionType(call.__code__.replace(), globals())


def _runner(graph: Graph) -> Callable[[tuple[Any, ...]], Sequence[Any]]:
    offers = plugins().ask("arraybridge_runner", graph=graph) if graph.plain else []
    return offers[0] if offers else graph.run
