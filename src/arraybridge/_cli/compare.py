"""``arraybridge compare``: find the first call at which two recordings part."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

from .._backends.plugins import install_hint
from .._backends.targets import survey
from .._verify.compare.runs import compare_runs
from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a recording")
    parser.add_argument("second", metavar="B", help="another recording of the same work")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the differences along the run")


def run(arguments: argparse.Namespace) -> int:
    files = arguments.first, arguments.second
    if arguments.plot and not find_spec("matplotlib"):
        raise UsageError(f"--plot needs matplotlib; {install_hint('plot')}")
    if arguments.plot and Path(arguments.plot).resolve() in [Path(x).resolve() for x in files]:
        raise UsageError(f"{arguments.plot} is a recording itself; give another name")

    survey()  # a library judges its own operators once it is loaded, and a file loads none
    report = compare_runs(*files)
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
