"""What the commands that judge recordings have in common."""

import argparse
import json
from importlib.util import find_spec

from rich.console import Console

from .._backends.plugins import install_hint
from .._verify.compare.report import Comparison
from .._verify.crosscheck.report import Report
from . import UsageError


def check_plot(arguments: argparse.Namespace) -> None:
    if arguments.plot and not find_spec("matplotlib"):
        raise UsageError(f"--plot needs matplotlib; {install_hint('plot')}")


def show(report: Report | Comparison, arguments: argparse.Namespace) -> int:
    """Print a report, draw it if that was asked for, and give the exit status."""
    if arguments.plot:
        try:
            report.plot(arguments.plot)
        except ValueError as error:
            raise UsageError(f"--plot: {error}") from None
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 10**4  # names stay whole
        console.print(report, soft_wrap=True)
    return 0 if report.ok else 1
