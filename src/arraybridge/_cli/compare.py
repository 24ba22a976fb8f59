"""``arraybridge compare``: find the first call at which two recordings part."""

import argparse
from pathlib import Path

from .._backends.targets import survey
from .._verify.compare.runs import compare_runs
from . import UsageError
from .reports import check_plot, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a recording")
    parser.add_argument("second", metavar="B", help="another recording of the same work")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the differences along the run")


def run(arguments: argparse.Namespace) -> int:
    files = arguments.first, arguments.second
    check_plot(arguments)
    if arguments.plot and Path(arguments.plot).resolve() in [Path(x).resolve() for x in files]:
        raise UsageError(f"{arguments.plot} is a recording itself; give another name")

    survey()  # a library judges its own operators once it is loaded, and a file loads none
    report = compare_runs(*files)
    return show(report, arguments)
