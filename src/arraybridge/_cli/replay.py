"""``arraybridge replay``: judge a recording, and rerun it on this machine's targets."""

import argparse
import sys
from pathlib import Path

from .._backends.loading import specs
from .._backends.targets import resolve
from .._verify.crosscheck.replay import replay
from . import UsageError
from .reports import check_plot, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording")
    parser.add_argument(
        "--on", action="append", metavar="TARGET", help="rerun on this target only; may be repeated"
    )
    parser.add_argument(
        "--save-failure", metavar="OUT", help="write the first failing operation as a recording"
    )
    parser.add_argument("--plot", metavar="IMAGE", help="draw the error along the run")


def run(arguments: argparse.Namespace) -> int:
    for target in arguments.on or ():
        if target.partition(":")[0] not in specs():
            resolve(target)  # a misspelt name is wrong use; an absent target is a failed check
    check_plot(arguments)
    for output in arguments.save_failure, arguments.plot:
        if output and Path(output).resolve() == Path(arguments.file).resolve():
            raise UsageError(f"{output} is the recording itself; give another name")

    report = replay(arguments.file, arguments.on)
    if arguments.save_failure and report.failures:
        report.save_failure(arguments.save_failure)
        print(f"wrote the first failing operation to {arguments.save_failure}", file=sys.stderr)
    return show(report, arguments)
