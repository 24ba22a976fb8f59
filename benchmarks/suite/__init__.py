"""The asv suite."""

import sys
from contextlib import suppress
from importlib import import_module

# Where it can, asv imports the suite once and forks for each benchmark. Importing the libraries
# before the fork saves seconds each time. None of them starts a thread or a device on import.
if "run_server" in sys.argv:
    for _library in ("numba", "torch", "jax", "dask.array", "cupy"):
        with suppress(ImportError):
            import_module(_library)
