"""Turn figures into tables, and the stored results into docs/performance.md."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from textwrap import fill
from typing import Any

import cpuinfo
import psutil
from tabulate import tabulate

from .rules import US, Figures, Goal, Row

_PACKAGES = "numpy numba scipy torch jax onnxruntime autoray array-api-compat transformers"

_TOP = """\
# Performance

<!-- `make bench-peers` writes this page. Its text is in benchmarks/race/. -->

A ratio against a peer is the peer's time over arraybridge's: above 1x arraybridge is faster, and
below 1x it is slower. **{met} of the {measured} targets that were measured are met.**

{summary}

## Hardware and method

{hardware}

{software}.

Every contender has a process of its own, with its library's default settings and threads. They
take turns on each case, and all the others are suspended meanwhile. The public call is timed, warm,
with float32 data. A figure is the median call of a contender's best turn, since noise only slows.
All the figures of one section come from one run.

Before any timing, each answer is compared with a reference at up to 50,000
places. A relative error above 1e-4 stops the race.

On a shared machine, a ratio near its target can fall on either side of it from run to run.

```sh
make bench-peers                      # every section
make bench-peers ROWS="rows decode"   # these sections; the rest keep their figures
```

## The ladder

`arraybridge bench --plot docs/ladder.png` times one operation on every target.

![The time of matmul against its size, for each target](ladder.png)
"""


def hardware() -> str:
    cpu = cpuinfo.get_cpu_info()
    vectors = [name for name in ("avx512f", "avx2", "asimd") if name in cpu.get("flags", ())]
    return (
        f"{cpu.get('brand_raw', platform.machine())}, {psutil.cpu_count()} logical cores"
        f"{''.join(f' with {name.upper()}' for name in vectors[:1])}, {platform.system()}."
    )


def software() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return ", ".join(versions)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def _cell(value: float, unit: str) -> str:
    if unit == "seconds":
        small = abs(value) < 1e-3
        return f"{_number(value * 1e6)} µs" if small else f"{_number(value * 1e3)} ms"
    return {
        "seconds a token": f"{_number(1 / value)} tokens/s",
        "seconds a byte": f"{_number(1e-9 / value)} GB/s",
        "ratio": f"{value:.3f}x",
    }[unit]


def _table(headers: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return tabulate(list(lines), headers, "github", disable_numparse=True)


def standing(goal: Goal, figures: Figures) -> tuple[str, str, str]:
    """What was measured, the target, and the verdict."""
    target = ""
    if goal.at_least is not None:
        target = f"at least {goal.at_least:g}{goal.unit}"
    elif goal.at_most is not None:
        target = f"at most {goal.at_most:g}{goal.unit}"
    try:
        value = goal.value(figures) if figures else None
    except KeyError:
        value = None
    if value is None:
        return "", target, "not run"
    met = (goal.at_least or -float("inf")) <= value <= (goal.at_most or float("inf"))
    return _number(value) + goal.unit, target, ("met" if met else "**missed**") if target else ""


def summary(rows: Iterable[Row], results: Mapping[str, Any]) -> str:
    lines = []
    for row in rows:
        figures = results.get(row.name, {}).get("figures", {})
        for i, goal in enumerate(row.goals):
            lines.append(["" if i else row.title, goal.label, *standing(goal, figures)])
    return _table(["Work", "Against", "Measured", "Target", "Result"], lines)


def details(row: Row, result: Mapping[str, Any]) -> str:
    """Every figure of a row, with the best of each case in bold, and who did not run."""
    figures = result["figures"]
    names = [name for name in row.contenders if any(name in f for f in figures.values())]
    peers = [name for name in names if name != US] if US in names and len(figures) > 1 else []
    lines = []
    for case, values in figures.items():
        cells = {name: _cell(values[name], row.unit) for name in names}
        best = min(names, key=values.get)
        cells[best] = f"**{cells[best]}**" if len(names) > 1 else cells[best]
        lines.append([case, *cells.values()])
        if peers and row.ratios:
            lines[-1].append(f"{min(values[peer] for peer in peers) / values[US]:.2f}x")
    headers = ["Case", *names] + ["Against the best peer"] * bool(peers and row.ratios)
    notes = [f"- Not run: {name} ({reason})." for name, reason in result["absent"].items()]
    return "\n\n".join(filter(None, [_table(headers, lines) if lines else "", "\n".join(notes)]))


def render(rows: Sequence[Row], stored: Mapping[str, Any]) -> str:
    results = stored["rows"]
    table = summary(rows, results)
    met, missed = table.count("| met "), table.count("**missed**")
    parts = [_TOP.format(summary=table, met=met, measured=met + missed, **stored)]
    for row in rows:
        if row.name in results:
            result = results[row.name]
            origin = f"`ROWS={row.name}`, at commit {result['commit']}."
            text = " ".join(filter(None, [row.method, result["remark"], origin]))
            parts.append(f"## {row.title}\n\n{fill(text, 100)}\n\n{details(row, result)}\n")
    return "\n".join(parts)
