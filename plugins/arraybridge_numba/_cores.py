"""How many threads this process may keep busy."""

import ctypes
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from threadpoolctl import ThreadpoolController

MOST_THREADS = 64
"""The caller deals tasks to each thread in turn, so more would cost small calls too much."""

_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
_BLAS_COUNTS = (
    "scipy_openblas_get_num_threads64_",
    "scipy_openblas_get_num_threads",
    "openblas_get_num_threads64_",
    "openblas_get_num_threads",
    "MKL_Get_Max_Threads",
    "flexiblas_get_num_threads",
)


def usable_cores(process: Path = Path("/proc/self")) -> int:
    """Count the cores that affinity, CPU quotas and the usual variables leave us."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [MOST_THREADS, len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _control_groups(process):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        # With no quota, the first word is "max" or -1.
        match (_read(group / "cpu.max") or version_1).split():
            case [quota, period] if _positive(quota) and _positive(period):
                limits.append(math.ceil(int(quota) / int(period)))
    for name in _VARIABLES:
        # OpenMP takes a list, with a number for each level of nesting.
        if _positive(text := os.environ.get(name, "").split(",")[0].strip()):
            limits.append(int(text))
    return min(limits)


def _positive(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _control_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's CPU cgroup and of its ancestors, whose quotas all apply."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(process / "cgroup"), re.M):
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for *places, kind, options in re.findall(mounts, _read(process / "mountinfo"), re.M):
        if kind in paths and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container mounts only its own part of the tree. Spaces are written in octal.
            root, mount = (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), p) for p in places)
            yield Path(mount)
            for path in (paths[kind], *paths[kind].parents):
                if path.is_relative_to(root):
                    yield Path(mount, path.relative_to(root))


def c_address(library: ctypes.CDLL, function: str) -> int:
    return ctypes.cast(getattr(library, function), ctypes.c_void_p).value or 0


def blas_thread_count() -> int:
    """Find the C function that returns BLAS's thread count, or return 0.

    Through it, whatever limits BLAS limits us at the same moment.
    """
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        for name in _BLAS_COUNTS:
            if hasattr(library.dynlib, name):
                return c_address(library.dynlib, name)
    return 0
