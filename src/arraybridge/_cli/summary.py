"""``arraybridge summary``: the size of a checkpoint, from its headers."""

import argparse
import json
from dataclasses import asdict

from .._measure.summary import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a .safetensors file, its index, or a model's folder")


def run(arguments: argparse.Namespace) -> int:
    size = summary(arguments.path)
    totals = {"parameters": size.parameters, "bytes": size.bytes, "bytes_at": size.bytes_at}
    print(json.dumps(totals | asdict(size), indent=2) if arguments.json else size)
    return 0
