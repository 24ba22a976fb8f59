"""What the user sees: findings as text, as HTML and as a plot, and a progress bar."""

import io
import sys
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ..._backends.plugins import install_hint
from ..._base.tensor_files import PathLike
from ..recordings.format import printable
from .findings import Failure, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"ok": "green", "failed": "red", "not checked": "yellow"}
_PROGRAM = 4000
_FLOOR, _CEILING = 1e-4, 1e6
"""The plot's range: an exact result has ratio 0, and a wrong shape or a NaN an infinite one."""


class Page:
    """What a report says, in words that every form of it shares."""

    def __init__(self, rows: list[Row], notes: list[str], problem: str) -> None:
        self.headline = printable(f"Cross-check failed: {problem}" if problem else "Cross-check ok")
        self.head, *self.lines = _cells(rows)
        self.notes = [printable(note) for note in (*notes, *_remarks(rows))]
        failed = sorted((r for r in rows if r.failures), key=lambda r: r.failures[0].step or np.inf)
        self.failures = {f"First failure on {_label(r)}": _details(r.failures[0]) for r in failed}
        programs = [row.failures[0].reproducer for row in failed]
        self.program = [printable(line) for line in next(filter(None, programs), "").splitlines()]
        if sum(map(len, self.program)) > _PROGRAM:
            self.program = ["# It is long, so it is only in the failure's `reproducer`."]

    def terminal(self) -> Group:
        table = Table(*self.head, box=None, pad_edge=False)
        for label, status, *rest in self.lines:
            table.add_row(Text(label), Text(status, _COLOURS[status]), *map(Text, rest))
        parts: list[RenderableType] = [Text(self.headline, "bold"), table]
        if self.notes:
            parts += ["", *map(Text, self.notes)]
        for title, details in self.failures.items():
            parts += ["", Text(title, "bold red")]
            parts += [Text(f"  {name:<10} {value}") for name, value in details.items()]
        if self.program:
            parts += ["", Text("Reproducer", "bold"), *map(Text, self.program)]
        return Group(*parts)

    def text(self) -> str:
        # Lines are not wrapped, so that a location stays whole for an editor to follow.
        file = io.StringIO()
        Console(file=file, width=10**4, color_system=None, force_jupyter=False).print(
            self.terminal()
        )
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines())

    def html(self) -> str:
        def line(cells: Iterable[str], tag: str = "td") -> str:
            inner = "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells)
            return f"<tr>{inner}</tr>"

        parts = [f"<div><p><b>{escape(self.headline)}</b></p>"]
        parts += ["<table>", line(self.head, "th"), *map(line, self.lines), "</table>"]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        for title, facts in self.failures.items():
            parts += [
                f"<p><b>{escape(title)}</b></p><table>",
                *map(line, facts.items()),
                "</table>",
            ]
        if self.program:
            parts += ["<p><b>Reproducer</b></p><pre>", *map(escape, self.program), "</pre>"]
        return "\n".join([*parts, "</div>"])


def _label(row: Row) -> str:
    return printable(f"{row.target} (recorded)" if row.recorded else row.target)


def _cells(rows: list[Row]) -> list[list[str]]:
    """The table, with its head first. A replay has no end results, and so no drift."""
    table = [["target", "status", "operations", "failed", "worst error / bound", "drift"]]
    for row in rows:
        worst = f"{row.worst.verdict.ratio:.3g} ({row.worst.op})" if row.worst else "-"
        drift = "baseline" if row.baseline else "-"
        drift = drift if row.drift is None else f"{row.drift:.2g}"
        failed = sum(failure.step is not None for failure in row.failures)
        table.append([_label(row), row.status, f"{len(row.steps):,}", f"{failed:,}", worst, drift])
    if any(row.functions for row in rows):
        counts = ["functions", *[f"{row.functions.total():,}" for row in rows]]
        table = [[*line[:3], count, *line[3:]] for line, count in zip(table, counts, strict=True)]
    return table if any(row.baseline for row in rows) else [line[:-1] for line in table]


def _remarks(rows: list[Row]) -> list[str]:
    """What there is to say besides the table. Targets that share a remark share its line."""
    remarks: dict[str, list[str]] = {}
    for row in rows:
        found = [f"not checked: {row.not_checked}"] if row.not_checked else []
        found += [f"{kind} first appears {where}" for kind, where in row.nonfinite.items()]
        found += [f"{count:,} {what}" for what, count in row.unjudged.items() if count]
        for remark in (*found, *row.notes):
            remarks.setdefault(remark, []).append(_label(row))
    return [f"{', '.join(labels)}: {remark}" for remark, labels in remarks.items()]


def _details(failure: Failure) -> dict[str, str]:
    details = {
        "operation": failure.op if failure.step is None else f"{failure.op}, step {failure.step}",
        "kernel": failure.kernel,
        "layer": failure.layer,
        "location": failure.location,
        "shapes": ", ".join(f"{name} {shape}" for name, shape in failure.shapes.items()),
        "dtype": failure.dtype,
        "fault": failure.reason,
    }
    return {name: printable(value) for name, value in details.items() if value}


def plot(rows: list[Row], path: PathLike | None) -> "Figure":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(f"plot needs matplotlib; {install_hint('plot')}") from error

    figure, axes = pyplot.subplots(figsize=(9, 4), layout="constrained")
    pyplot.close(figure)  # it stays usable, and a notebook then shows it once
    for row in rows:
        if row.steps:
            ratios = np.clip([step.verdict.ratio for step in row.steps], _FLOOR, _CEILING)
            numbers = [step.number for step in row.steps]
            axes.plot(numbers, ratios, ".", markersize=4, label=_label(row).replace("$", r"\$"))
    axes.axhline(1, color="black", linestyle="--", linewidth=1, label="bound")
    axes.set(xlabel="step of the run", ylabel="error / bound", yscale="log")
    axes.locator_params(axis="x", integer=True)
    figure.legend(loc="outside right upper")
    if path is not None:
        figure.savefig(path)
    return figure


def progress_bar() -> Progress:
    """A bar on standard error that shows on a terminal only, and leaves nothing behind."""
    name, time = TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console, shown = Console(stderr=True, force_jupyter=False), sys.stderr and sys.stderr.isatty()
    return Progress(
        name, BarColumn(), MofNCompleteColumn(), time, console=console, disable=not shown,
        transient=True, redirect_stdout=False, redirect_stderr=False,
    )  # fmt: skip
