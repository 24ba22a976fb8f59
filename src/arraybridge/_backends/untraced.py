"""The functions of `loading` that a call may reach, as attributes that appear on first use.

A compiler of Python code could not trace the loading of plugins, but it really does look up a
module's attribute. So even in a process's first call, plugins can mark a function as constant
before the compiler sees it.
"""

from typing import TYPE_CHECKING

from . import loading

__all__ = ["backend_name", "load_imported", "load_library"]

if TYPE_CHECKING:
    from .loading import backend_name, load_imported, load_library
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        function = getattr(loading, name)
        loading.plugins().ask("arraybridge_constant", function=function)
        globals()[name] = function
        return function
