"""Where a call comes from: its module and line. A backward step has those of its forward."""

import sys
from bisect import bisect_right
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

_NOT_THE_USERS = ("torch", "arraybridge", "arraybridge_torch", "contextlib", "functools")
_METHODS = ("_call_impl", "forward")
_next_node = torch._C._autograd._get_sequence_nr


class Site(NamedTuple):
    layer: str
    location: str
    kernel: str = ""


class Sites:
    """Modules are named from ``roots``, or else from the outermost one that is running."""

    def __init__(self, roots: Iterable[Module] = ()) -> None:
        self._names = WeakIdKeyDictionary()
        self._owners: dict[int, str] = {}
        for root in roots:
            self._learn(root, "")
        # Autograd numbers its nodes. Those below _numbers[i] were made by _forward[i] or earlier.
        self._numbers, self._forward = [_next_node()], [Site("", "")]

    def _learn(self, root: Module, prefix: str) -> None:
        for path, module in root.named_modules(prefix=prefix):
            self._names.setdefault(module, path)
            for parameter in module.parameters(recurse=False):
                self._owners.setdefault(id(parameter), path or type(module).__name__)

    def here(self) -> Site:
        running: list[Module] = []
        location = ""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name != "_engine_run_backward":
            code = frame.f_code
            if not location and _is_users(frame):
                location = f"{code.co_filename}:{frame.f_lineno}"
            if code.co_name in _METHODS and isinstance(owner := frame.f_locals.get("self"), Module):
                running.append(owner)
            frame = frame.f_back
        site = Site(self._name(running), location)
        node = torch._C._current_autograd_node()
        if node is not None and not running:  # a checkpoint runs its modules again in here
            site = self._origin(node, site, frame)
        if (number := _next_node()) > self._numbers[-1]:
            self._numbers.append(number)
            self._forward.append(site)
        return site

    def _name(self, running: list[Module]) -> str:
        name = ""
        for module in reversed(running):
            if module not in self._names:
                self._learn(module, name)
            name = self._names[module] or name
        return name or (type(running[-1]).__name__ if running else "")

    def _origin(self, node: torch.autograd.graph.Node, site: Site, frame: FrameType | None) -> Site:
        at = bisect_right(self._numbers, node._sequence_nr())
        layer, location, _ = self._forward[at if at < len(self._forward) else 0]
        layer = layer or self._owners.get(id(getattr(node, "variable", None)), "")
        while frame and not _is_users(frame):
            frame = frame.f_back
        caller = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        return Site(layer, site.location or location or caller, f"backward, {node.name()}")


def _is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS
