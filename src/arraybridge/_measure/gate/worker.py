"""What runs in a commit's own process: asv's runner, one short measurement at a time.

It is run as a script and imports nothing of arraybridge, which may be the project under test.
Each line of its input is a call in JSON, and each line of its output the answer.
"""

import faulthandler
import importlib.metadata
import importlib.util
import itertools
import json
import math
import os
import pickle
import sys
import sysconfig
import traceback
from importlib.machinery import PathFinder
from pathlib import Path
from statistics import median
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

_TURN = 0.004
"""The seconds of samples in one turn. The shorter, the more noise both commits share."""
# The first call after a pause wakes threads and refills caches, so each turn has a warm-up.
_SETTINGS = {
    "repeat": (1, 10_000, _TURN),
    "warmup_time": _TURN / 2,
    "sample_time": _TURN / 4,
    "min_run_count": 1,
}


class Worker:
    def __init__(self, suite: str) -> None:
        self.suite = Path(suite)
        self.caches: dict[str | None, bytes] = {}

    def listing(self, lenient: bool) -> dict[str, dict[str, object]]:
        """Every benchmark, under the name that asv shows. ``lenient`` skips files that raise."""
        # The suite's parent stays off the path: it may hold the working tree's packages.
        spec = PathFinder.find_spec(self.suite.name, [str(self.suite.parent)])
        if spec is None or spec.loader is None:
            raise ImportError(f"{self.suite} has no __init__.py")
        sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        found = {}
        for each in disc_benchmarks(str(self.suite), ignore_import_errors=lenient):
            for index, values in enumerate(itertools.product(*each.params)):
                label = f"{each.name}({', '.join(values)})" if values else each.name
                target = dict(zip(each.param_names, values, strict=True)).get("target", "")
                backend = target.strip("'").partition(":")[0]
                found[label] = {
                    "name": f"{each.name}-{index}",
                    # Peak memory is a whole process's, so nothing else may run there.
                    "group": label if each.type == "peakmemory" else backend,
                    "version": each.version,
                    "unit": each.unit,
                    "timeout": each.timeout,
                }
        return found

    def enter(self, name: str) -> bool:
        """Set a benchmark up and run it once. False if it is skipped."""
        self.current = current = get_benchmark_from_name(str(self.suite), name, _SETTINGS)
        if (key := current.setup_cache_key) not in self.caches:
            try:
                self.caches[key] = pickle.dumps(current.do_setup_cache())
            except NotImplementedError:
                return False
        current.set_cache(pickle.loads(self.caches[key]))
        try:
            runs = not current.do_setup() and math.isfinite(self.turn())
        except SkipNotImplemented:
            runs = False
        if not runs:
            self.leave()
        refuse_other_copies()
        return runs

    def turn(self) -> float:
        """Measure the current benchmark briefly."""
        result = self.current.do_run()
        if isinstance(result, dict):
            return median(result["samples"])
        return math.nan if result is None else float(result)

    def leave(self) -> None:
        self.current.do_teardown()


def refuse_other_copies() -> None:
    """Both processes would time the same code, and no change could ever fail."""
    own = sysconfig.get_path("purelib")
    for project in importlib.metadata.distributions(name=os.environ["ASV_PROJECT"]):
        if not Path(str(project.locate_file(""))).is_relative_to(sys.prefix):
            raise ImportError(f"the install_command did not install {project.name} from the commit")
        break
    for name in (entry.removesuffix(".py") for entry in os.listdir(own)):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and name != Path(sys.argv[1]).name and not Path(file).is_relative_to(sys.prefix):
            raise ImportError(f"{name} was imported from {file}, and not from the commit")


def serve(worker: Worker) -> None:
    calls, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # benchmarks may print
    faulthandler.enable()
    for line in calls:
        method, *arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            answer = {"result": getattr(worker, method)(*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc(-3)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(Worker(sys.argv[1]))
