"""``arraybridge bench``: the ladder from pure Python to the fastest device."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from .._backends.plugins import install_hint
from .._backends.targets import Placement, resolve, survey
from .._base.dtypes import FLOATS
from .._calls.operation import installed
from .._measure.calls import scaling
from .._measure.ladder import Climb, Ladder, climb
from .._verify.suite.target import Skip
from . import UsageError

LARGEST = 16_384


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = list(installed())
    add("op", nargs="?", default="matmul", choices=names, metavar="OP", help=", ".join(names))
    add("--on", action="append", metavar="TARGET", help="default: every target that is present")
    add(
        "--sizes",
        nargs="+",
        type=int,
        default=[4 << step for step in range(10)],
        metavar="N",
        help=f"up to {LARGEST}; default: 4, 8, ... 2048",
    )
    add("--dtype", default="float32", choices=FLOATS)
    add(
        "--limit",
        type=float,
        default=1.5,
        metavar="SECONDS",
        help="a target stops before a call that would take longer; default: %(default)s",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the chart, such as ladder.png")


def run(arguments: argparse.Namespace) -> int:
    if not all(1 <= size <= LARGEST for size in arguments.sizes):
        raise UsageError(f"--sizes must be from 1 to {LARGEST}")
    if not arguments.limit > 0:
        raise UsageError(f"--limit must be a positive number of seconds, not {arguments.limit}")
    try:
        scaling(arguments.op)
    except Skip as skip:
        raise UsageError(skip) from None
    draw = _drawing(arguments.plot) if arguments.plot else None
    places = [resolve(target) for target in arguments.on] if arguments.on else survey()[0]
    ladder = Ladder(arguments.op, arguments.dtype, _climb_all(places, arguments))
    stopped = {climb.target: climb.stopped for climb in ladder.climbs if climb.stopped}
    result = {"op": ladder.op, "dtype": ladder.dtype, "rungs": ladder.records(), "stopped": stopped}
    if not result["rungs"] and not any(climb.failed for climb in ladder.climbs):
        reasons = "; ".join(f"{target}: {reason}" for target, reason in stopped.items())
        raise UsageError(f"nothing was timed ({reasons}); see --sizes, --limit and --dtype")
    print(json.dumps(result, indent=2) if arguments.json else ladder)
    if draw and result["rungs"]:
        draw(ladder)
    return int(any(climb.failed for climb in ladder.climbs))


def _drawing(path: Path) -> Callable[[Ladder], None]:
    """Refuse a chart that cannot be written before the timing, not after it."""
    if not find_spec("matplotlib"):
        raise UsageError(f"--plot needs matplotlib; {install_hint('plot')}")
    from .._measure.chart import FORMATS, draw

    if path.suffix[1:].lower() not in FORMATS:
        raise UsageError(f"--plot: {path} must end in one of {', '.join(FORMATS)}")
    if not path.parent.is_dir():
        raise UsageError(f"--plot: there is no folder {path.parent}")
    return partial(draw, path=path)


def _climb_all(places: list[Placement], arguments: argparse.Namespace) -> list[Climb]:
    console = Console(stderr=True, markup=False, highlight=False)
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    by_target = {place.target: place for place in places}
    climbs = []
    # A thread that redraws the bar would take time from the calls.
    with Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=len(by_target))

        def show(target: str, size: int) -> None:
            progress.update(task, description=f"{target}, n = {size}", refresh=True)

        for target, place in by_target.items():
            if not console.is_terminal:
                console.print(f"Timing {target}")
            if arguments.dtype in place.dtypes:
                settings = arguments.sizes, arguments.dtype, arguments.limit
                climbs.append(climb(arguments.op, target, *settings, partial(show, target)))
            else:
                climbs.append(Climb(target, stopped=f"it has no {arguments.dtype}"))
            progress.advance(task)
    return climbs
