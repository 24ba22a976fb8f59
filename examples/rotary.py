"""A config's rotary position embedding: plain, or stretched for long texts."""

import math
from typing import Any

import arraybridge as ab
from hub import Config


class Rotary(ab.Module):
    __computed__ = ("frequencies",)

    def __init__(self, c: Config, width: int, rope: Config | None = None) -> None:
        # transformers 4 writes rope_scaling, with the rest beside it. 5 writes rope_parameters.
        own = rope or c.get("rope_scaling") or c.get("rope_parameters") or {}
        if any(isinstance(value, dict) for value in own.values()):
            raise ValueError("this family has no rope_parameters for each type of layer")
        rope = {"original_max_position_embeddings": c.get("max_position_embeddings")} | c | own
        kind = own.get("rope_type", own.get("type", "default"))
        if kind not in ("default", "linear", "llama3"):
            raise ValueError(
                f"rope_type is {kind!r}, but only default, linear or llama3 would work"
            )
        if rope.get("partial_rotary_factor") not in (None, 1):
            raise ValueError("partial_rotary_factor is not supported")
        (self.base,) = numbers(kind, {"rope_theta": 10000} | rope, "rope_theta")
        self.frequencies = None
        if kind != "default":
            rates = [stretch(kind, rope, self.base ** (-i / width)) for i in range(0, width, 2)]
            self.frequencies = ab.to(rates, "numpy", dtype="float32")

    def __call__(self, x: Any, positions: Any) -> Any:
        return ab.rope(x, positions, base=self.base, frequencies=self.frequencies)


def stretch(kind: str, rope: Config, rate: float) -> float:
    """Slow a pair down. Llama 3 spares those that turned often within the original context."""
    (factor,) = numbers(kind, rope, "factor")
    if kind == "linear":
        return rate / factor
    names = "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
    low, high, context = numbers(kind, rope, *names)
    if (turns := context * rate / math.tau) <= low:
        return rate / factor
    spared = 1 if turns >= high else (turns - low) / (high - low)
    return rate * (spared + (1 - spared) / factor)


def numbers(kind: str, rope: Config, *names: str) -> list[float]:
    for name in names:
        if type(value := rope.get(name)) not in (int, float) or not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive number in {kind} rope, not {value!r}")
    return [float(rope[name]) for name in names]
