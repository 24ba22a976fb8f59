"""Where a call comes from: the user's line and the layer, both read off the stack."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from types import FrameType
from typing import Any

from ..._layers.tree import Module

_PACKAGE = __name__.partition(".")[0]


def stack() -> Iterator[tuple[FrameType, int]]:
    """The frames of this thread with their lines, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def is_users(module: object) -> bool:
    """Whether a module's name is neither arraybridge's nor a plugin's."""
    return not f"{module}.".startswith((f"{_PACKAGE}.", f"{_PACKAGE}_"))


def location(frames: Iterable[tuple[FrameType, int]]) -> str:
    """``file:line`` of the first frame that is the user's."""
    for frame, line in frames:
        if is_users(frame.f_globals.get("__name__")):
            return f"{frame.f_code.co_filename}:{line}"
    return ""


def layer(roots: Sequence[Module] = ()) -> str:
    """The dotted name of the innermost layer that is running, or ``""`` outside any.

    Names start from one of ``roots``, or else from the outermost layer on the stack.
    """
    running: dict[int, Module] = {}
    # Reading this frame's own locals would make a cycle that keeps every caller's arrays alive.
    for frame, _ in islice(stack(), 1, None):
        if frame.f_code.co_argcount:
            owner = frame.f_locals.get(frame.f_code.co_varnames[0])
            if issubclass(type(owner), Module):
                running[id(owner)] = owner  # type: ignore[assignment]
    named: list[tuple[str, Module]] = []
    for module in reversed(running.values()):
        parents = [*named[-1:], *([("", root) for root in roots] or named[:1])]
        paths = (_find(module, parent, path) for path, parent in parents)
        found = next((path for path in paths if path is not None), None)
        # A layer that came in as an argument, such as a cache, goes by its caller's name.
        if found or not named:
            named.append((found or "", module))
    return (named[-1][0] or type(named[-1][1]).__name__) if named else ""


def _find(module: Module, parent: Module, path: str) -> str | None:
    """Search breadth first, since a layer nearly always calls its own children."""
    queue: deque[tuple[str, Any]] = deque([(path, parent)])
    seen = set()
    while queue:
        path, node = queue.popleft()
        if node is module:
            return path
        if id(node) not in seen:
            seen.add(id(node))
            held = vars(node) if isinstance(node, Module) else node
            items = held.items() if isinstance(held, dict) else enumerate(held)
            queue.extend(
                (f"{path}.{key}" if path else str(key), child)
                for key, child in items
                if isinstance(child, Module | dict | list | tuple)
            )
    return None
