"""The rules that no reference can judge: types, places, errors and worked examples."""

from ..case import Rule
from . import layers, places, shapes, types, values
from .book import BOOK

__all__ = ["layers", "places", "rules", "shapes", "types", "values"]


def rules() -> list[Rule]:
    return list(BOOK)
