"""The rules that no reference can judge: types, places, errors and worked examples."""

from . import layers, places, shapes
from .operations import operation_rules
from .registry import RULES

__all__ = ["RULES", "layers", "operation_rules", "places", "shapes"]
