"""The rules that no reference can judge: types, places, errors and worked examples."""

from . import layers, places, shapes
from .operations import operation_rules
from .registry import other_rules

__all__ = ["layers", "operation_rules", "other_rules", "places", "shapes"]
