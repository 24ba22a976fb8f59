"""Race arraybridge against its peers: ``python -m benchmarks.race [ROW...]``."""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from . import page, track
from .programme import ROWS
from .rules import US, WrongAnswer

ROOT = Path(__file__).parents[2]
RESULTS = Path(__file__).with_name("results.json")
PAGE = ROOT / "docs" / "performance.md"


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    add("-k", default="", metavar="TEXT", help="only the cases whose name holds this")
    add("--against", nargs="+", metavar="PEER", help="only the peers whose name starts so")
    add("--check", action="store_true", help="check the answers, and time nothing")
    add("--write", action="store_true", help="merge the figures into docs/performance.md")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {min(unknown)!r}; there are {', '.join(ROWS)}")
    if arguments.write and (arguments.k or arguments.against or arguments.check):
        parser.error("--write stores whole rows, so it cannot go with -k, --against or --check")
    peers = tuple(name.lower() for name in arguments.against or [""])
    chosen = [
        replace(
            row,
            cases={label: case for label, case in row.cases.items() if arguments.k in label},
            contenders={
                name: build
                for name, build in row.contenders.items()
                if name.lower().startswith((US, *peers))
            },
        )
        for row in map(ROWS.__getitem__, arguments.rows or ROWS)
    ]
    arguments.rows = [row for row in chosen if row.cases and row.contenders]
    if not arguments.rows:
        parser.error("no case is left by that -k and --against")
    return arguments


def store(name: str, result: dict[str, Any], machine: dict[str, str]) -> None:
    """Merge one row into the page. Figures from other hardware do not stay beside it."""
    stored = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    kept = stored["rows"] if stored.get("hardware") == machine["hardware"] else {}
    stored = {**machine, "rows": kept | {name: result}}
    RESULTS.write_text(json.dumps(stored, indent=1) + "\n", "utf-8")
    PAGE.write_text(page.render(list(ROWS.values()), stored), "utf-8")


def main(argv: list[str] | None = None) -> int:
    arguments = parse(argv)
    if arguments.write:
        machine = {"hardware": page.hardware(), "software": page.software()}
        head = ["git", "rev-parse", "--short", "HEAD"]
        commit = subprocess.check_output(head, cwd=ROOT, text=True).strip()
    console = Console(stderr=True)
    results, status = {}, 0
    for row in arguments.rows:
        print(f"\n## {row.title}\n", flush=True)
        try:
            with console.status(row.name, refresh_per_second=1) as line:
                figures, absent = track.run(row, measure=not arguments.check, progress=line.update)
        except WrongAnswer as error:
            print(error)
            status = 1
            continue
        results[row.name] = {"figures": figures, "absent": absent}
        print(page.details(row, results[row.name]) or "All answers are right.", flush=True)
        if arguments.write:
            store(row.name, results[row.name] | {"commit": commit, "remark": row.remark()}, machine)
    if not arguments.check:
        print(f"\n{page.summary(arguments.rows, results)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
