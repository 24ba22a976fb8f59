"""Where a call or an error comes from: the user's line and the layer, both read off the stack."""

import sys
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from weakref import ref

from .._layers.module import Module
from .._layers.tree import walk

_PACKAGE = __name__.partition(".")[0]
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

replaying: ContextVar[tuple[str, str] | None] = ContextVar("replaying", default=None)
"""The line and the layer of a graph's node while it runs, when neither is on the stack."""


def is_users(module: object) -> bool:
    """Whether a module's name is neither arraybridge's nor a plugin's."""
    return not f"{module}.".startswith((f"{_PACKAGE}.", f"{_PACKAGE}_"))


def location(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """``file:line`` of the first frame that is the user's, by default on this thread's stack."""
    if frames is None and (site := replaying.get()):
        return site[0]
    for frame, line in frames or traceback.walk_stack(sys._getframe(1)):
        if is_users(frame.f_globals.get("__name__")):
            return f"{frame.f_code.co_filename}:{line}"
    return ""


def describe(error: BaseException, *, located: bool = True) -> str:
    """An exception in one line, with the line of the user's that it came through."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    where = location(f for f in frames if not f[0].f_code.co_filename.startswith(INSTALLED))
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
    return f"{text} (at {where})" if where and located else text


class _Contents:
    """The shortest dotted name of each layer in another. It keeps none of them alive."""

    def __init__(self, parent: Module) -> None:
        inner = [(path, x) for path, x in walk(parent) if isinstance(x, Module)]
        inner.sort(key=lambda pair: pair[0].count(".") if pair[0] else -1)
        self.names = {id(x): (ref(x), path) for path, x in reversed(inner)}
        self.misses = 0

    def name(self, module: Module) -> str | None:
        held, path = self.names.get(id(module), (None, None))
        return path if held and held() is module else None


class LayerNamer:
    """Names the running layer from one of ``roots``, or else from the outermost that is running."""

    def __init__(self, roots: Sequence[Module] = (), caller: CodeType | None = None) -> None:
        self._caller = caller
        """The search stops at this code, since looking at a frame keeps its locals alive."""
        self._roots = [("", root) for root in roots]
        self._contents: dict[int, _Contents] = {}

    def innermost(self) -> str:
        """The dotted name of the innermost layer that is running, or ``""`` outside any."""
        if site := replaying.get():
            return site[1]
        running: dict[int, Module] = {}
        # Reading this frame's own locals would make a cycle that keeps every caller's arrays alive.
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if frame.f_code is self._caller:
                break
            if frame.f_code.co_argcount:
                owner = frame.f_locals.get(frame.f_code.co_varnames[0])
                if issubclass(type(owner), Module):
                    running[id(owner)] = owner  # type: ignore[assignment]
        named: list[tuple[str, Module]] = []
        for module in reversed(running.values()):
            parents = [*named[-1:], *(self._roots or named[:1])]
            paths = (self._find(module, parent, path) for path, parent in parents)
            found = next((path for path in paths if path is not None), None)
            # A layer that came in as an argument, such as a cache, goes by its caller's name.
            if found or not named:
                named.append((found or "", module))
        return (named[-1][0] or type(named[-1][1]).__name__) if named else ""

    def _find(self, module: Module, parent: Module, path: str) -> str | None:
        contents = self._contents.get(id(parent))
        if contents is None or contents.name(parent) is None:
            contents = self._contents[id(parent)] = _Contents(parent)
        elif contents.name(module) is None:
            # The layer may be new. A large parent is walked again only after many misses, so
            # that the walks cost no more than four layers for each call.
            contents.misses += 1
            if 4 * contents.misses >= len(contents.names):
                contents = self._contents[id(parent)] = _Contents(parent)
        name = contents.name(module)
        return None if name is None else ".".join(filter(None, (path, name)))
