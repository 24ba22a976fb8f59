"""``arraybridge record``: run a script and store its operations."""

import argparse
import json
import runpy
import sys
import traceback
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from .._verify.recordings.record import record
from . import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the recording")
    parser.add_argument("script", help="a Python script")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="its arguments")


def run(arguments: argparse.Namespace) -> int:
    """Exit with 1 if nothing is recorded or the script fails. What ran until then is stored."""
    script = Path(arguments.script)
    if not script.is_file():
        raise UsageError(f"there is no script {script}; give the path of a Python file")
    if script.resolve() == Path(arguments.output).resolve():
        raise UsageError(f"the recording would replace the script {script}; give -o another name")
    failure: BaseException | None = None
    # With --json, standard output holds the JSON and nothing else.
    output = redirect_stdout(sys.stderr) if arguments.json else nullcontext()
    with record(arguments.output, all_threads=True) as recorder, output:
        try:
            _run_script(script, arguments.rest)
        except (Exception, SystemExit) as error:
            failure = recorder.note_ending(error)
    if isinstance(failure, SystemExit):
        print(f"the script exited with: {failure.code}", file=sys.stderr)
    elif failure is not None:
        traceback.print_exception(failure)

    writer = recorder.writer
    size = writer.path.stat().st_size
    ok = failure is None and writer.calls > 0
    if arguments.json:
        facts = {"path": str(writer.path), "operations": writer.calls, "omitted": writer.omitted}
        print(json.dumps({**facts, "bytes": size, "ok": ok}))
    else:
        done = f"recorded {writer.calls:,} operations in {arguments.output} ({size:,} bytes)"
        print(done, file=sys.stderr)
    if not writer.calls:
        print("nothing was recorded: the script ran no operation that we can see", file=sys.stderr)
    return int(not ok)


def _run_script(script: Path, rest: list[str]) -> None:
    """Run it as ``python script.py`` would."""
    saved = sys.argv, list(sys.path)
    sys.argv = [str(script), *rest]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        sys.argv, sys.path[:] = saved
