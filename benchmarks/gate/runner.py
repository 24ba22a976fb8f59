"""What runs in a commit's own process: asv's runner, one short measurement at a time."""

import itertools
import os
import sys
import traceback
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from asv_runner.discovery import disc_benchmarks

_TURN = 0.004
"""The seconds of samples in one turn. The shorter, the more noise both commits share."""


class Listed(NamedTuple):
    """One benchmark with one choice of its parameters."""

    name: str
    choice: int
    backend: str
    version: str
    unit: str


class Broken(Exception):
    """A benchmark raised. Carries the traceback."""


_suite: Path
_current: Any


def start(site: Path, suite: Path) -> None:
    """Make this process, and those that it starts, import the packages in ``site``."""
    global _suite
    _suite = suite
    sys.path[:0] = str(site), str(suite.parent)
    os.environ["PYTHONPATH"] = str(site)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # asv announces every skip


@cache
def _benchmarks() -> dict[str, Any]:
    try:
        return {benchmark.name: benchmark for benchmark in disc_benchmarks(str(_suite))}
    except Exception:
        raise Broken(traceback.format_exc(-3)) from None


def listing() -> dict[str, Listed]:
    """Every benchmark, under the name that asv shows."""
    found = {}
    for name, benchmark in _benchmarks().items():
        for index, values in enumerate(itertools.product(*benchmark.params)):
            target = dict(zip(benchmark.param_names, values, strict=True)).get("target", "")
            label = f"{name}({', '.join(values)})" if values else name
            backend = target.strip("'").partition(":")[0]
            found[label] = Listed(name, index, backend, benchmark.version, benchmark.unit)
    return found


def enter(listed: Listed) -> bool:
    """Set a benchmark up and run it once. False if it is skipped."""
    global _current
    _current = _benchmarks()[listed.name]
    _current.set_param_idx(listed.choice)
    try:
        if _current.do_setup():
            return False
    except Exception:
        raise Broken(traceback.format_exc(-3)) from None
    # The first call after a pause wakes threads and refills caches, so each turn has a warm-up.
    vars(_current).update(repeat=(1, 10_000, _TURN), warmup_time=_TURN / 2, min_run_count=1)
    _current.redo_setup = lambda: None  # it would put the benchmark's own settings back
    turn()
    return True


def turn() -> float:
    """Measure the current benchmark briefly."""
    try:
        result = _current.do_run()
    except Exception:
        raise Broken(traceback.format_exc(-3)) from None
    return median(result["samples"]) if isinstance(result, dict) else result
