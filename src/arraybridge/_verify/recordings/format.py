"""What the writer and the reader of recordings agree on. docs/recording-format.md describes it."""

import hashlib
import math

import numpy as np

FORMAT = "arraybridge-recording"
VERSION = 1

CALLS = "calls"
"""The tensor whose bytes are the calls, one line of JSON each."""
TEXTS = ("target", "kernel", "layer", "location", "fault")

STANDARD = "xp:"
"""Before a call's name, this tells a function of the standard from an operation."""

MAX_CALLS = 100_000
MAX_TEXT = 1_000
MAX_LINE = 1 << 16
MAX_CALLS_BYTES = 1 << 28
MAX_REASONS = 200
MAX_RANK = 32
MAX_EMPTY = 1 << 20


def fits(shape: tuple[int, ...]) -> bool:
    """Whether a recording may hold this shape. An empty array could claim any size for free."""
    hollow = 0 in shape and math.prod(max(size, 1) for size in shape) > MAX_EMPTY
    return len(shape) <= MAX_RANK and not hollow


def raw(x: np.ndarray) -> np.ndarray:
    """An array's bytes in row-major order."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


def tensor_name(dtype: str, data: np.ndarray) -> str:
    """Names come from content, so equal arrays are stored once and damage shows."""
    return f"{dtype}-{hashlib.sha256(data.data).hexdigest()[:24]}"


def is_operator(op: str) -> bool:
    """Whether a call's name is that of a library's own operator: space.name.overload."""
    return op.count(".") >= 2 and not op.startswith(STANDARD)


def encode(setting: object) -> object:
    """A setting for JSON, where an array stands for a tuple. Other types raise `TypeError`."""
    setting = setting.item() if isinstance(setting, np.generic) else setting
    if type(setting) is tuple:
        return [encode(item) for item in setting]
    if type(setting) is list:
        return {"list": encode(tuple(setting))}
    if type(setting) is dict:
        return {"dict": encode(tuple(setting.items()))}
    if setting is None or type(setting) in (bool, int, float, str):
        return setting
    raise TypeError(f"a recording cannot hold a {type(setting).__name__}")


def decode(value: object) -> object:
    if isinstance(value, dict):
        ((kind, items),) = value.items()
        return {"list": list, "dict": dict}[kind](decode(items))
    return tuple(map(decode, value)) if isinstance(value, list) else value


def printable(text: str) -> str:
    """Text from a file or an exception, with no control character left to drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
