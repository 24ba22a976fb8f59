"""The ``arraybridge`` command.

Each subcommand is a module with a docstring, ``add_arguments(parser)`` and ``run(arguments)``,
which returns the exit status: 0 if all is well, 1 if a check failed.
"""

import argparse
import importlib
import json
import sys
from collections.abc import Sequence

from .._backends.loading import TargetError
from .._base.tensor_files import FileFormatError

COMMANDS = {
    "targets": "list the targets, their versions and their kernels",
    "check": "run the conformance suite",
    "record": "run a script and store its operations",
    "replay": "judge a recording, and rerun it on this machine's targets",
    "compare": "find the first call at which two recordings part",
    "summary": "count the parameters and bytes of a checkpoint",
    "bench": "time an operation over sizes on every target",
    "gate": "compare two commits by a repository's asv benchmarks",
}


class UsageError(Exception):
    """The command was used wrongly. Its message is printed, and the exit status is 2."""


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="arraybridge")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("--json", action="store_true", help="print JSON instead of a table")
        if argv[:1] == [name]:  # the others' imports would only cost time
            module = importlib.import_module(f".{name}", __name__)
            module.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        return module.run(arguments)
    except (UsageError, TargetError, FileFormatError, OSError) as error:
        print(f"arraybridge {arguments.command}: {error}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
