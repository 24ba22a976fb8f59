"""``arraybridge gate``: compare two commits by a repository's asv benchmarks."""

import argparse
import json
import math
import re
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._backends.plugins import install_hint
from . import UsageError

if TYPE_CHECKING:
    from .._measure.gate.judge import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit, branch or tag to compare against")
    add("new", metavar="NEW", nargs="?", default="HEAD", help="the one to judge; HEAD by default")
    add("-b", "--bench", default="", metavar="REGEX", help="only the benchmarks that match")
    add("--config", type=Path, metavar="FILE", help="by default, the nearest asv.conf.json")


def run(arguments: argparse.Namespace) -> int:
    try:
        from .._measure.gate.builds import install
        from .._measure.gate.judge import FACTOR, Comparison
        from .._measure.gate.project import GateError, Project, nearest_config
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        raise UsageError(f"the gate needs {missing}; {install_hint('gate')}") from None
    try:
        pattern = re.compile(arguments.bench)
    except re.error as error:
        raise UsageError(f"--bench is not a regular expression: {error}") from None

    with tempfile.TemporaryDirectory(prefix="gate-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        try:
            project = Project(arguments.config or nearest_config(), scratch)
            commits = [project.commit_of(ref) for ref in (arguments.base, arguments.new)]
            _say(f"Building {commits[0][:8]}, the base, and {commits[1][:8]}")
            if project.has_edits():
                _say("Your uncommitted edits are not built.")
            with ThreadPoolExecutor() as pool:
                folders = scratch / "old", scratch / "new"
                base, new = pool.map(partial(install, project), commits, folders)
            timeout = project.conf.default_benchmark_timeout
            outcome = Comparison(base, new, project.suite, timeout, _say).run(pattern.search)
        except GateError as error:
            raise UsageError(str(error)) from None
    if arguments.json:
        print(json.dumps({"base": commits[0], "new": commits[1], **_as_dict(outcome)}, indent=2))
    else:
        _show(outcome, FACTOR)
    return outcome.status


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _as_dict(outcome: "Outcome") -> dict[str, object]:
    compared = {}
    for label, unit in outcome.units.items():
        figures = outcome.typical(label)._asdict().items()
        compared[label] = {k: v if math.isfinite(v) else None for k, v in figures} | {"unit": unit}
    rest = {name: getattr(outcome, name) for name in ("slower", "broken", "uncompared", "skipped")}
    return {"ok": outcome.status == 0, "compared": compared, **rest}


def _show(outcome: "Outcome", factor: float) -> None:
    from asv.util import human_value

    by_cause = defaultdict(list)
    for label, cause in outcome.broken.items():
        by_cause[cause].append(label)
    for cause, labels in by_cause.items():
        print(*(f"BROKEN: {label}" for label in labels), cause, "", sep="\n")
    for label, reason in outcome.uncompared.items():
        print(f"Not compared, as {reason}: {label}")
    for label in sorted(outcome.slower, key=lambda label: -outcome.typical(label).ratio):
        *figures, ratio = outcome.typical(label)
        before, after = (human_value(x, outcome.units[label]) for x in figures)
        print(f"SLOWER: {ratio:.2f}x, from {before} to {after}: {label}")
    print(
        f"{len(outcome.trials)} compared, {len(outcome.slower)} worse by more than "
        f"{factor - 1:.0%}, {len(outcome.broken)} broken, {len(outcome.skipped)} skipped."
    )
    if not outcome.trials and not outcome.broken:
        print("Nothing was compared, so nothing passed.")
