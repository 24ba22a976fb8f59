"""A report as text, as HTML and as a plot. All three say the same."""

import io
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ..._backends.plugins import install_hint
from ..._base.tensor_files import PathLike

if TYPE_CHECKING:
    from .report import Failure, Report, Row

_COLOURS = {"ok": "green", "failed": "red", "not checked": "yellow"}
_FLOOR, _CEILING = 1e-4, 1e6
"""The plot's range: an exact result has ratio 0, and a wrong shape or a NaN an infinite one."""


def printable(text: str) -> str:
    """Text from a file or an exception, with no control character left to drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _label(row: "Row") -> str:
    return printable(f"{row.target} (recorded)" if row.recorded else row.target)


def _cells(report: "Report") -> list[list[str]]:
    """The table, with its head first. A replay has no end results, and so no drift."""
    table = [["target", "status", "operations", "failed", "worst error / bound", "drift"]]
    for row in report.rows:
        worst = f"{row.worst.verdict.ratio:.3g} ({row.worst.op})" if row.worst else "-"
        drift = "baseline" if row.baseline else "-"
        drift = drift if row.drift is None else f"{row.drift:.2g}"
        failed = sum(failure.step is not None for failure in row.failures)
        table.append([_label(row), row.status, f"{len(row.steps):,}", f"{failed:,}", worst, drift])
    return table if any(row.baseline for row in report.rows) else [line[:-1] for line in table]


def _notes(report: "Report") -> list[str]:
    """What there is to say besides the table. Targets that share a remark share its line."""
    remarks: dict[str, list[str]] = {}
    for row in report.rows:
        found = [f"not checked: {row.not_checked}"] if row.not_checked else []
        found += [f"{kind} first appears {where}" for kind, where in row.nonfinite.items()]
        for remark in (*found, *row.notes):
            remarks.setdefault(remark, []).append(_label(row))
    lines = [f"{', '.join(labels)}: {remark}" for remark, labels in remarks.items()]
    return [printable(line) for line in (*report.notes, *lines)]


def _details(failure: "Failure") -> dict[str, str]:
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


def _first_failures(report: "Report") -> list[tuple[str, dict[str, str]]]:
    rows = [row for row in report.rows if row.failures]
    rows.sort(key=lambda row: row.failures[0].step or np.inf)
    return [(f"First failure on {_label(row)}", _details(row.failures[0])) for row in rows]


def _headline(report: "Report") -> str:
    return (
        printable(f"Cross-check failed: {report.problem}") if report.problem else "Cross-check ok"
    )


def terminal(report: "Report") -> Group:
    head, *lines = _cells(report)
    table = Table(*head, box=None, pad_edge=False)
    for label, status, *rest in lines:
        table.add_row(Text(label), Text(status, _COLOURS[status]), *map(Text, rest))
    parts: list[Any] = [Text(_headline(report), "bold"), table]
    if notes := _notes(report):
        parts += ["", *map(Text, notes)]
    for title, details in _first_failures(report):
        parts += ["", Text(title, "bold red")]
        parts += [Text(f"  {name:<10} {value}") for name, value in details.items()]
    return Group(*parts)


def text(report: "Report") -> str:
    # Lines are not wrapped, so that a location stays whole for an editor to follow.
    file = io.StringIO()
    Console(file=file, width=10_000, color_system=None, force_jupyter=False).print(terminal(report))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def html(report: "Report") -> str:
    def line(cells: Any, tag: str = "td") -> str:
        inner = "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells)
        return f"<tr>{inner}</tr>"

    head, *lines = _cells(report)
    parts = [f"<p><b>{escape(_headline(report))}</b></p>"]
    parts += ["<table>", line(head, "th"), *map(line, lines), "</table>"]
    parts += [f"<p>{escape(note)}</p>" for note in _notes(report)]
    for title, details in _first_failures(report):
        parts += [f"<p><b>{escape(title)}</b></p><table>", *map(line, details.items()), "</table>"]
    return "\n".join(["<div>", *parts, "</div>"])


def plot(report: "Report", path: PathLike | None) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(f"plot needs matplotlib; {install_hint('plot')}") from error

    figure, axes = pyplot.subplots(figsize=(9, 4), layout="constrained")
    pyplot.close(figure)  # it stays usable, and a notebook then shows it once
    for row in report.rows:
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
