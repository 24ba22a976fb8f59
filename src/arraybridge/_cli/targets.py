"""``arraybridge targets``: what this machine can run, and why it cannot run the rest."""

import argparse
import json
import platform
from typing import Any

from rich.console import Console
from rich.table import Table

from .._backends.loading import specs
from .._backends.registry import LIST_BACKEND
from .._backends.targets import Placement, survey
from .._verify.recordings.writer import version_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no arguments of its own."""


def run(arguments: argparse.Namespace) -> int:
    places, absent = survey()
    present = []
    for place in places:
        try:
            present.append(_describe(place))
        except Exception as error:
            absent[place.target] = f"broken: {type(error).__name__}: {error}"
    if arguments.json:
        print(json.dumps({"targets": present, "absent": absent}, indent=2))
        return 0
    table = Table("target", "version", "kernels", box=None)
    for row in present:
        kernels = [f"{plugin}: {', '.join(ops)}" for plugin, ops in row["kernels"].items()]
        table.add_row(row["target"], row["version"], "\n".join(kernels) or "portable bodies only")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    for name, reason in absent.items():
        console.print(f"{name} is absent: {reason}", soft_wrap=True)
    return 0


def _describe(place: Placement) -> dict[str, Any]:
    kernels: dict[str, list[str]] = {}
    for op, offered in place.library.kernels.items():
        for kernel in offered:
            if kernel.serves(place.target):
                kernels.setdefault(kernel.plugin, []).append(op)
    version = version_of(specs()[place.library.name].package)
    if place.target == LIST_BACKEND:
        version = f"Python {platform.python_version()}"
    facts = {"target": place.target, "version": version or "unknown"}
    return facts | {"dtypes": list(place.dtypes), "kernels": kernels}
