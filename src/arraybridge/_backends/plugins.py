"""Find the installed plugins and call their hooks, so that a broken one harms no other."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pluggy

from . import hooks
from .backend import BackendSpec


class Kernel(NamedTuple):
    """One plugin's acceleration of one operation."""

    plugin: str
    function: Callable[..., Any]


class Plugins:
    """The plugins of this process, and what went wrong with any of them."""

    def __init__(self) -> None:
        from importlib.metadata import entry_points  # a third of the time that NumPy takes

        self.disabled = set(os.environ.get("ARRAYBRIDGE_DISABLE", "").replace(",", " ").split())
        self.broken: dict[str, str] = {}
        self.manager = pluggy.PluginManager(hooks.PROJECT)
        self.manager.add_hookspecs(hooks)
        # pluggy's own loader stops at the first plugin that raises.
        for entry in entry_points(group=hooks.PROJECT):
            if entry.name not in self.disabled:
                try:
                    self.manager.register(entry.load(), entry.name)
                except Exception as error:
                    self.report(entry.name, error)

    def report(self, plugin: str, error: Exception) -> None:
        """Note that a plugin is broken, and say so once."""
        import logging

        if plugin not in self.broken:
            self.broken[plugin] = f"{type(error).__name__}: {error}"
            logging.getLogger(hooks.PROJECT).warning(
                "arraybridge: the plugin %r is broken: %s", plugin, self.broken[plugin]
            )

    def specs(self) -> dict[str, BackendSpec]:
        """Every backend by name. Where two claim a name, the one that is asked first has it."""
        found: dict[str, BackendSpec] = {}
        for _, specs in self._ask("arraybridge_backends", _by_name):
            found = specs | found
        return found

    def kernels(self, backend: str) -> list[tuple[str, Kernel]]:
        """A backend's kernels with their operations' names, in the order to try them."""
        answers = list(self._ask("arraybridge_kernels", dict, backend=backend))
        # A library's own kernels take nearly every call, so they would hide all that came later.
        answers.sort(key=lambda answer: (answer[0].trylast, answer[0].plugin_name == backend))
        return [
            (op, Kernel(hook.plugin_name, function))
            for hook, table in answers
            for op, function in table.items()
        ]

    def _ask(
        self, name: str, read: Callable[[Any], dict[str, Any]], **arguments: str
    ) -> Iterator[tuple[pluggy.HookImpl, dict[str, Any]]]:
        for hook in reversed(getattr(self.manager.hook, name).get_hookimpls()):
            try:
                answer = read(hook.function(*[arguments[n] for n in hook.argnames]) or ())
            except Exception as error:
                self.report(hook.plugin_name, error)
            else:
                yield hook, answer


def _by_name(specs: list[BackendSpec]) -> dict[str, BackendSpec]:
    return {spec.name: spec for spec in specs}


def install_hint(extra: str) -> str:
    """How to get one of the extras."""
    return f'install it with: pip install "path/to/arraybridge[{extra}]"'
