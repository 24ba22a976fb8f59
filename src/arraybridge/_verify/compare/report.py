"""What a comparison found, as values, as a table and as a plot."""

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ..._backends.plugins import install_hint
from ..._base.tensor_files import PathLike
from ..crosscheck.report import json_values
from ..recordings.format import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"ok": "green", "parts": "red", "not compared": "yellow"}
_MOST_ROWS = 2000
"""A longer table shows only the rows that are not ok."""


class Line(NamedTuple):
    """One layer of a model, or one call of a recording. Sizes are shares of a row's length."""

    layer: str
    original: str
    """What it was compared with, or ``""``."""
    paired_by: str
    error: float | None = None
    """The error that it makes itself."""
    allowed: float | None = None
    """How large rounding and quantization can make that."""
    drift: float | None = None
    """The error of its output with all that it inherits."""

    @property
    def status(self) -> str:
        if self.error is None or self.allowed is None:
            return "not compared"
        return "ok" if self.error <= self.allowed else "parts"


@dataclass(frozen=True)
class Parting:
    """A place where the two differ by more than rounding explains."""

    layer: str
    reason: str
    error: float = math.inf
    allowed: float = 0.0
    op: str = ""
    location: str = ""
    step: int | None = None
    """These three are known for a call of a recording."""

    def __str__(self) -> str:
        call = f"step {self.step}, {self.op}" if self.op else ""
        where = " in ".join(filter(None, (call, self.layer)))
        return f"{where}{self.location and f' ({self.location})'}: {self.reason}"


def some(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(names))
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")


@dataclass(repr=False)
class Comparison:
    """A row for each layer. Print it, show it in a notebook, plot it, or assert its ``ok``."""

    rows: list[Line]
    failures: list[Parting]
    """In the order of the run."""
    unpaired: dict[str, list[str]]
    """For each side, what ran there and has no counterpart."""
    notes: list[str] = field(default_factory=list)
    unit: str = "layer"

    @property
    def ok(self) -> bool:
        """Something was compared, and rounding explains every difference."""
        return not self.failures and any(row.status == "ok" for row in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    def _page(self) -> tuple[str, list[list[str]], list[str]]:
        """The verdict, the table with its head first, and the remarks."""
        compared = sum(row.status != "not compared" for row in self.rows)
        verdict = f"Comparison ok: {compared:,} of {len(self.rows):,} {self.unit}s compared"
        if not self.ok:
            first = f"they part at {self.failures[0]}" if self.failures else "nothing was compared"
            verdict = f"Comparison failed: {first}"
        remarks = [f"Not paired in the {s}: {some(x)}" for s, x in self.unpaired.items() if x]
        if len(self.failures) > 1:
            later = (f.layer if f.step is None else f"step {f.step}" for f in self.failures[1:])
            remarks.append(f"They also part at {some(later)}")
        rows = self.rows
        if len(rows) > _MOST_ROWS:
            rows = [row for row in rows if row.status != "ok"][:_MOST_ROWS]
            remarks.append(f"{len(self.rows) - len(rows):,} rows are not shown")
        table = [[self.unit, "status", "own error", "allowed", "drift", "compared with", "by"]]
        for row in rows:
            sizes = ["-" if x is None else f"{x:.1e}" for x in (row.error, row.allowed, row.drift)]
            names = [printable(name) or "-" for name in (row.original, row.paired_by)]
            table.append([printable(row.layer), row.status, *sizes, *names])
        return printable(verdict), table, [printable(x) for x in (*remarks, *self.notes)]

    def __rich__(self) -> Group:
        verdict, (head, *lines), remarks = self._page()
        table = Table(*head, box=None, pad_edge=False)
        for name, status, *rest in lines:
            table.add_row(Text(name), Text(status, _COLOURS[status]), *map(Text, rest))
        # The verdict comes last, where a long table leaves it in sight.
        return Group(table, "", *map(Text, remarks), Text(verdict, "bold"))

    def __repr__(self) -> str:
        file = io.StringIO()
        Console(file=file, width=10**4, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines())

    def _repr_html_(self) -> str:
        verdict, table, remarks = self._page()
        cells = ["".join(f'<td style="text-align:left">{escape(c)}</td>' for c in x) for x in table]
        texts = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
        rows = "\n".join(f"<tr>{line}</tr>" for line in cells)
        return f"<div><p><b>{escape(verdict)}</b></p>{texts}<table>{rows}</table></div>"

    def to_dict(self) -> dict[str, Any]:
        """The report in values that strict JSON can hold; NaN and infinity become strings."""
        rows = [row._asdict() | {"status": row.status} for row in self.rows]
        found = {"ok": self.ok, "failures": [vars(failure) for failure in self.failures]}
        return json_values(found | {"rows": rows, "unpaired": self.unpaired, "notes": self.notes})

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A matplotlib figure of the errors along the run, also saved if a path is given."""
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError(f"plot needs matplotlib; {install_hint('plot')}") from error

        figure, axes = pyplot.subplots(figsize=(9, 4.2), layout="constrained")
        pyplot.close(figure)  # it stays usable, and a notebook then shows it once
        sizes = np.array([row[3:] for row in self.rows], float).reshape(-1, 3)
        least = sizes[sizes > 0].min(initial=1e-7) / 2  # where an error of 0 is drawn
        own, allowed, drift = np.clip(sizes, least, 1e3).T
        steps, parts = np.arange(1, len(own) + 1), sizes[:, 0] > sizes[:, 1]
        known = ~np.isnan(drift)
        axes.plot(steps[known], drift[known], color="tab:orange", lw=1, label="drift")
        axes.plot(steps, allowed, "_", color="gray", ms=5, label="allowed")
        axes.plot(steps[~parts], own[~parts], ".", color="tab:blue", ms=4, label="own error")
        axes.plot(steps[parts], own[parts], "x", color="tab:red", ms=6, label="parts")
        title = "They agree" if self.ok else "Nothing was compared"
        if self.failures:
            title = f"They part at {self.failures[0].op or self.failures[0].layer}"
        axes.set_title(printable(title), parse_math=False)
        axes.set(xlabel=f"{self.unit}, in the order of the run", ylabel="relative error")
        axes.set_yscale("log")
        axes.locator_params(axis="x", integer=True)
        figure.legend(loc="outside right upper")
        if path is not None:
            figure.savefig(path)
        return figure
