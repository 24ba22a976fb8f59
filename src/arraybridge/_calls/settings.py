"""Checks of the operations' scalar arguments."""

import math
from typing import Any


def number(op: str, name: str, value: Any, least: float = -math.inf) -> float:
    """A finite Python float, which unlike a NumPy scalar never widens an array."""
    if type(value) is not float:
        if isinstance(value, str | bool) or not hasattr(value, "__float__"):
            raise TypeError(f"{op}: {name} must be a number, not {value!r}")
        value = float(value)
    if not (least <= value and -math.inf < value < math.inf):
        floor = f" and at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"{op}: {name} must be finite{floor}, not {value}")
    return value


def flag(op: str, name: str, value: Any) -> bool:
    """A Python bool. Strings are refused, since ``approximate="none"`` would count as true."""
    if value is True or value is False:
        return value
    if isinstance(value, str) or getattr(value, "shape", ()) != () or value not in (0, 1):
        raise TypeError(f"{op}: {name} must be True or False, not {value!r}")
    return bool(value)


def integer(op: str, name: str, value: Any, least: int) -> int:
    """A Python int. True is refused, and so is a float that happens to be whole."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{op}: {name} must be at least {least}, not {value}")
    return int(value)
