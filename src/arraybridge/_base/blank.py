"""An array's shape and dtype, without its values."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Blank:
    """Stands for an array that has a shape but no values yet."""

    ADVICE = "is blank; give it values with arraybridge.fill first"

    shape: tuple[int, ...]
    dtype: str
