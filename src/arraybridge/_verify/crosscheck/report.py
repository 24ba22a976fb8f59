"""What a cross-check or a replay found."""

import math
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rich.console import Group

from ..._base.tensor_files import PathLike
from ..recordings.writer import Writer
from . import render
from .findings import Failure, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Report:
    """A row for each target. Print it, show it in a notebook, or assert its ``ok``."""

    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    """That of the recording, for a replay."""

    @property
    def failures(self) -> list[Failure]:
        """Every failure in the order of the run, with drift last."""
        found = [failure for row in self.rows for failure in row.failures]
        return sorted(found, key=lambda failure: failure.step or math.inf)

    @property
    def not_checked(self) -> dict[str, str]:
        """The reason for each target that could not do the whole run."""
        return {row.target: row.not_checked for row in self.rows if row.not_checked}

    @property
    def ok(self) -> bool:
        """Nothing failed, something was compared, and so was each target that was named."""
        return not self.problem

    @property
    def problem(self) -> str:
        """Why the report is not ok, in a few words."""
        if count := len(self.failures):
            return f"{count:,} failure{'s' * (count > 1)}"
        if missed := [row.target for row in self.rows if row.named and row.not_checked]:
            return f"asked for, but not checked: {', '.join(missed)}"
        return "nothing was compared" if all(row.not_checked for row in self.rows) else ""

    def __bool__(self) -> bool:
        return self.ok

    def _page(self) -> render.Page:
        return render.Page(self.rows, self.notes, self.problem)

    def __repr__(self) -> str:
        return self._page().text()

    def __rich__(self) -> Group:
        return self._page().terminal()

    def _repr_html_(self) -> str:
        return self._page().html()

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A matplotlib figure of error over bound along the run, also saved if a path is given."""
        return render.plot(self.rows, path)

    def save_failure(self, path: PathLike) -> None:
        """Write the first operation that failed as a recording of its own, for a bug report."""
        row = min(self.rows, key=lambda row: (row.evidence and row.failures[0].step) or math.inf)
        if not row.evidence:
            raise ValueError("save_failure: no operation failed")
        with closing(Writer(path)) as writer:
            writer.add(row.evidence)
            if writer.omitted:
                raise ValueError("save_failure: the call is past the limits of a recording")
            writer.commit(self.environment if row.recorded else None)

    def to_dict(self) -> dict[str, Any]:
        """The report in values that strict JSON can hold; NaN and infinity become strings."""
        names = "target recorded status not_checked drift baseline nonfinite notes"
        rows = [
            {name: getattr(row, name) for name in names.split()}
            | {"operations": len(row.steps), "not_judged": +row.unjudged}
            | {"functions": dict(row.functions)}
            | {"worst_ratio": row.worst and row.worst.verdict.ratio}
            for row in self.rows
        ]
        failures = [vars(failure) for failure in self.failures]
        about = {"notes": self.notes, "environment": self.environment}
        return json_values({"ok": self.ok, "targets": rows, "failures": failures, **about})


def json_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_values(item) for item in value]
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, str | int | None) else str(value)
