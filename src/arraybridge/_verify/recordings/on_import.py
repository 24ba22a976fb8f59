"""Act as soon as a package is imported, without importing it."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


class _Finder:
    """Lets the other finders find a package, and follows its loader."""

    def __init__(self, packages: Collection[str], act: Callable[[str], None]) -> None:
        self.waiting, self.act, self.thread = set(packages), act, threading.current_thread()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.waiting or threading.current_thread() is not self.thread:
            return None
        self.waiting.remove(name)
        try:
            spec = find_spec(name)
        finally:
            self.waiting.add(name)  # the caller may only be asking whether it is installed
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and name in self.waiting:
                    self.waiting.remove(name)
                    self.act(name)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


@contextmanager
def on_import(packages: Collection[str], act: Callable[[str], None]) -> Iterator[None]:
    """Call ``act`` for each package that is imported, or that this thread imports in the block."""
    finder = _Finder([name for name in packages if name not in sys.modules], act)
    for name in set(packages) - finder.waiting:
        act(name)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.waiting.clear()
        sys.meta_path.remove(finder)
