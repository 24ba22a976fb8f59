"""Find the installed plugins and call their hooks, so that a broken one harms no other."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from traceback import walk_tb
from typing import Any

import pluggy

from . import hooks
from .backend import BackendSpec
from .kernel import Kernel, as_kernel


class _Table(dict[str, Any]):
    """One plugin's kernels. It remembers where they came from."""

    hook: pluggy.HookImpl


class Plugins:
    """The plugins of this process, and what went wrong with any of them."""

    def __init__(self) -> None:
        from importlib.metadata import entry_points  # a third of the time that NumPy takes

        self.disabled = set(os.environ.get("ARRAYBRIDGE_DISABLE", "").replace(",", " ").split())
        self.broken: dict[str, str] = {}
        self._owners: dict[int, tuple[object, pluggy.HookImpl]] = {}
        self.manager = pluggy.PluginManager(hooks.PROJECT)
        self.manager.add_hookspecs(hooks)
        # pluggy's own loader stops at the first plugin that raises.
        for entry in entry_points(group=hooks.PROJECT):
            if entry.name not in self.disabled:
                try:
                    self.register(entry.load(), entry.name)
                except Exception as error:
                    self.report(entry.name, error)

    def register(self, plugin: object, name: str) -> None:
        """Add a plugin whose hooks, if they raise, only mark it as broken."""
        self.manager.unregister(name=__name__)
        self.manager.register(plugin, name)
        self.manager.register(_OwnKernelsLast, __name__)  # it must stay the innermost wrapper
        for caller in self.manager.get_hookcallers(plugin) or ():
            for hook in caller.get_hookimpls():
                if hook.plugin is plugin and not (hook.wrapper or hook.hookwrapper):
                    hook.function = partial(self._guarded, hook, hook.function)  # type: ignore[misc]

    def _guarded(self, hook: pluggy.HookImpl, function: Callable[..., Any], *args: object) -> Any:
        try:
            answer = function(*args)
            if not isinstance(answer, Mapping):
                return list(answer) if isinstance(answer, Iterable) else answer
            table = _Table(answer)
            table.hook = hook
            self._owners |= {id(kernel): (kernel, hook) for kernel in table.values()}
            return table
        except Exception as error:
            return self.report(hook.plugin_name, error)

    def report(self, plugin: str, error: Exception) -> None:
        """Note that a plugin is broken, and say so once."""
        import logging

        if plugin not in self.broken:
            self.broken[plugin] = f"{type(error).__name__}: {error}"
            logging.getLogger(hooks.PROJECT).warning(
                "arraybridge: the plugin %r is broken: %s", plugin, self.broken[plugin]
            )

    def ask(self, name: str, **arguments: object) -> list[Any]:
        """Every answer to a hook. If a wrapper raises, its plugin is dropped."""
        caller = getattr(self.manager.hook, name)
        while True:
            try:
                return list(caller(**arguments))
            except Exception as error:
                wrappers = _wrappers(caller)
                if not wrappers:
                    raise
                codes = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
                culprit = max(wrappers, key=lambda h: getattr(h.function, "__code__", 0) in codes)
                self.report(culprit.plugin_name, error)
                self.manager.unregister(culprit.plugin)

    def listed(self, name: str, kind: type) -> list[Any]:
        """All that plugins list in answer to a hook, first plugin first."""
        found: list[Any] = []
        for answer in self.ask(name):
            if isinstance(answer, list | tuple) and all(isinstance(x, kind) for x in answer):
                found += answer
            else:
                self.report(name, TypeError(f"expected a list of {kind.__name__}, not {answer!r}"))
        return found

    def specs(self) -> dict[str, BackendSpec]:
        """Every backend by name. Where two claim a name, the one that is asked first has it."""
        return {spec.name: spec for spec in self.listed("arraybridge_backends", BackendSpec)[::-1]}

    def kernels(self, backend: str) -> dict[str, list[Kernel]]:
        """A backend's kernels by operation, in the order to try them."""
        found: dict[str, list[Kernel]] = {}
        wrappers = _wrappers(self.manager.hook.arraybridge_kernels)
        for table in self.ask("arraybridge_kernels", backend=backend):
            # A wrapper may have made the table, from its own kernels and those of others.
            hook = table.hook if isinstance(table, _Table) else wrappers[-1] if wrappers else None
            plugin = hook.plugin_name if hook else "arraybridge_kernels"
            try:
                for op, kernel in dict(table).items():
                    moved = not isinstance(table, _Table) and id(kernel) in self._owners
                    owner = self._owners[id(kernel)][1].plugin_name if moved else plugin
                    found.setdefault(op, []).append(as_kernel(kernel, owner))
            except (TypeError, ValueError) as error:
                self.report(plugin, error)
        self._owners.clear()
        return found


def _wrappers(caller: pluggy.HookCaller) -> list[pluggy.HookImpl]:
    found = [hook for hook in caller.get_hookimpls() if hook.wrapper or hook.hookwrapper]
    return [hook for hook in found if hook.plugin is not _OwnKernelsLast]


class _OwnKernelsLast:
    """A library's own kernels take nearly every call, so they would hide all that came later."""

    @staticmethod
    @hooks.hookimpl(wrapper=True, trylast=True)
    def arraybridge_kernels(backend: str) -> Generator[None, list[Any], list[Any]]:
        def rank(table: object) -> tuple[bool, ...]:
            if not isinstance(table, _Table):
                return ()
            return not table.hook.tryfirst, table.hook.trylast, table.hook.plugin_name == backend

        return sorted((yield), key=rank)


def install_hint(extra: str) -> str:
    """How to get one of the extras."""
    return f'install it with: pip install "path/to/arraybridge[{extra}]"'
