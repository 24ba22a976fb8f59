"""Compare two commits. Exit status 1: something got slower; 2: something is broken."""

import argparse
import re
import sys
from collections import defaultdict
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

from asv.util import human_value
from tabulate import tabulate

from . import builds
from .judge import FACTOR, Comparison
from .runner import Broken

ROOT = Path(__file__).parents[2]


def compare(base: Path, new: Path, suite: Path, pattern: re.Pattern[str]) -> int:
    """Compare two folders of packages, print the verdict, and return the exit status."""
    comparison = Comparison(base, new, suite, partial(print, file=sys.stderr))
    try:
        outcome = comparison.run(pattern.search)
    except Broken as error:
        print(f"BROKEN: the suite does not load on both commits.\n{error}")
        return 2
    except BrokenProcessPool:
        print(f"BROKEN: a process died in {comparison.current}")
        return 2
    by_cause = defaultdict(list)
    for label, cause in outcome.broken.items():
        by_cause[cause].append(label)
    for cause, labels in by_cause.items():
        print("", *(f"BROKEN: {label}" for label in labels), cause, sep="\n")
    for label, reason in outcome.uncompared.items():
        print(f"Not compared, as {reason}: {label}")
    rows = [
        [f"{ratio:.2f}x", *(human_value(x, comparison.after[label].unit) for x in values), label]
        for label, (*values, ratio) in sorted(outcome.slower.items(), key=lambda x: -x[1].ratio)
    ]
    if rows:
        print(f"\n{tabulate(rows, ['SLOWER', 'before', 'after', 'benchmark'])}")
    print(
        f"\n{len(outcome.trials)} compared, {len(rows)} worse by more than {FACTOR - 1:.0%}, "
        f"{len(outcome.broken)} broken, {outcome.skipped} skipped."
    )
    if not outcome.trials and not outcome.broken:
        print("Nothing was compared, so nothing passed.")
    return 2 if outcome.broken or not outcome.trials else int(bool(rows))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gate", description=__doc__)
    parser.add_argument("base")
    parser.add_argument("new", nargs="?", default="HEAD")
    parser.add_argument("--bench", default="", metavar="REGEX", help="only these benchmarks")
    arguments = parser.parse_args()
    try:
        pattern = re.compile(arguments.bench)
    except re.error as error:
        parser.error(f"--bench is not a regular expression: {error}")
    try:
        commits = [builds.commit_of(ROOT, ref) for ref in (arguments.base, arguments.new)]
        print(f"Building {commits[0][:8]}, the base, and {commits[1][:8]}", file=sys.stderr)
        if builds.has_edits(ROOT):
            print("Your uncommitted edits are not measured.", file=sys.stderr)
        base, new = (builds.install(ROOT, commit) for commit in commits)
    except builds.BuildError as error:
        print(error, file=sys.stderr)
        return 2
    return compare(base, new, ROOT / "benchmarks" / "suite", pattern)


if __name__ == "__main__":
    sys.exit(main())
