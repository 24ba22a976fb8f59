"""``arraybridge check``: run the conformance suite, and say what is right and what is wrong."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from functools import partial

from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from .._backends.targets import survey
from .._base.dtypes import COMPLEXES, FLOATS, INTEGERS
from .._verify.suite.check import NoSuchCase, groups
from .._verify.suite.report import Cell
from ..testing import Case, Report, check
from . import UsageError

_COLUMNS = {name: (name,) for name in FLOATS} | {
    "integer": ("bool", *INTEGERS),
    "complex": COMPLEXES,
    "rules": ("",),
}
_EXACT = ("to", "save")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="default: every target that is present")
    add(
        "--op",
        action="append",
        choices=groups(),
        metavar="NAME",
        help="only this operation or layer",
    )
    add("-k", "--select", default="", metavar="TEXT", help="only the cases whose id holds TEXT")
    add("--quick", action="store_true", help="skip the cases of a model's size")
    add("--strict", action="store_true", help="hold kernels to the portable bodies' standard")


def run(arguments: argparse.Namespace) -> int:
    console = Console(markup=False, highlight=False, emoji=False)
    errors = Console(stderr=True, markup=False)
    reports = []
    for target in arguments.targets or [place.target for place in survey()[0]]:
        progress = partial(track, description="Checking", console=errors, transient=True)
        try:
            report = check(
                target,
                ops=arguments.op,
                select=arguments.select,
                strict=arguments.strict,
                large=not arguments.quick,
                progress=progress if errors.is_terminal else partial(_lines, target),
            )
        except NoSuchCase as error:
            raise UsageError(error) from None
        reports.append(report)
        if not arguments.json:
            _show(report, console)
    ok = all(report.ok for report in reports)
    if arguments.json:
        print(json.dumps({"ok": ok, "targets": [report.to_json() for report in reports]}, indent=2))
    return 0 if ok else 1


def _lines(target: str, cases: list[Case]) -> Iterator[Case]:
    """Progress for a log, which also shows where a run hung or crashed."""
    for place, case in enumerate(cases):
        if not place or case.op != cases[place - 1].op:
            print(f"{target}: {case.op} ({place + 1} of {len(cases)})", file=sys.stderr, flush=True)
        yield case


def _show(report: Report, console: Console) -> None:
    if report.cells:
        console.print(f"{report.target}: worst error as a share of its bound", style="bold")
        # Numbers that are cut short mislead, so a narrow terminal gets long lines.
        console.print(_table(report), crop=False)
    if report.failures:
        console.print(f"\n{report.details()}", soft_wrap=True)
    console.print(f"\n{report.summary()}\n", soft_wrap=True)


def _table(report: Report) -> Table:
    table = Table("", *_COLUMNS, "kernels", box=None, pad_edge=False, collapse_padding=True)
    for column in table.columns[1:-1]:
        column.justify, column.no_wrap = "right", True
    table.columns[0].no_wrap = True
    for op in dict.fromkeys(op for op, _ in report.cells):
        cells = [
            _cell(
                [report.cells[op, d] for d in dtypes if (op, d) in report.cells],
                op in _EXACT or name in ("integer", "rules"),
            )
            for name, dtypes in _COLUMNS.items()
        ]
        table.add_row(op, *cells, " ".join(report.kernels(op)))
    return table


def _cell(cells: list[Cell], exact: bool) -> Text:
    worst = max((cell.worst for cell in cells), default=0)
    if any(cell.failed for cell in cells):
        return Text("FAIL" if math.isinf(worst) else f"FAIL {worst:.2g}", "bold red")
    if any(cell.known for cell in cells):
        return Text("known", "yellow")
    if any(cell.passed for cell in cells):
        return Text("ok" if exact else f"{worst:.2f}", "green")
    return Text("skip" if cells else "", "dim")
