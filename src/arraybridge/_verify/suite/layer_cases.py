"""Each layer's call, judged by the reference of the operations that it stands for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import arraybridge as ab

from ..._base.dtypes import FLOATS
from ..._proofs import Expected
from .case import SMALL, Layer, answer, call
from .draw import Draw
from .site import Site

Made = tuple[Callable[[], Any], Callable[[], Expected]]


def _linear(t: Site, d: Draw, n: int, w: int) -> Made:
    x, weight, bias = d(4, w), d(n, w), d(n)
    layer = ab.Linear.from_weights(t.put(weight), t.put(bias), layout="out_in")
    return partial(layer, t.put(x)), partial(
        answer, "linear", x.dtype.name, call(x, weight.T, bias)
    )


def _embedding(t: Site, d: Draw, n: int, w: int) -> Made:
    ids, table = d.ids(2 * n, n), d(2 * n, w)
    layer = ab.Embedding.from_weights(t.put(table))
    return partial(layer, t.put(ids)), partial(answer, "embedding", d.dtype.name, call(ids, table))


def _norm(op: str, t: Site, d: Draw, n: int, w: int) -> Made:
    kind: Any = ab.LayerNorm if op == "layer_norm" else ab.RMSNorm
    layer, x = kind(w, target=t.target, dtype=d.dtype.name), d(n, w)
    arrays = {name: d(w) for name in layer.parameters()}
    vars(layer).update({name: t.put(array) for name, array in arrays.items()})
    host = call(x, *arrays.values())
    return partial(layer, t.put(x)), partial(answer, op, d.dtype.name, host)


def _lora(t: Site, d: Draw, n: int, w: int) -> Made:
    x, weight, bias, down, up = d(4, w), d(w, n), d(n), d(w, 6, scale=w**-0.5), d(6, n)
    base = ab.Linear.from_weights(t.put(weight), t.put(bias), layout="in_out")
    layer = ab.LoRA(base, 6, alpha=3)
    layer.down, layer.up = t.put(down), t.put(up)

    def expected() -> Expected:
        """Three operations and a sum, each of which rounds."""
        linear = partial(answer, "linear", d.dtype.name)
        first, low = linear(call(x, weight, bias)), linear(call(x, down))
        second = linear(call(low.value, up))
        carried = 2 * low.bound @ np.abs(up.astype(low.bound.dtype))
        value = first.value + second.value / 2
        bound = first.bound + (second.bound + carried) / 2
        return Expected(value, bound + float(ml_dtypes.finfo(d.dtype).eps) * np.abs(value), d.dtype)

    return partial(layer, t.put(x)), expected


def _quantized(bits: int, t: Site, d: Draw, n: int, w: int) -> Made:
    x, bias = d(1, w), d(n)
    plain = ab.Linear.from_weights(t.put(d(n, w)), t.put(bias), layout="out_in")
    layer: Any = ab.quantize(plain, bits=bits)

    def expected() -> Expected:
        host = call(x, t.get(layer.codes), t.get(layer.scales), bias)
        return answer("quantized_linear", d.dtype.name, host)

    return partial(layer, t.put(x)), expected


def _cache(t: Site, d: Draw, n: int, w: int) -> Made:
    """A prompt, and then one more token."""
    q, k, v = d(1, 4, n, w), d(1, 2, n, w), d(1, 2, n, w)
    prompt, token = ([t.put(x[:, :, part]) for x in (q, k, v)] for part in (np.s_[:-1], np.s_[-1:]))

    def run() -> Any:
        _, cache = ab.KVCache(n + 3).attend(*prompt)
        return cache.attend(*token)[0]

    return run, partial(answer, "attention", d.dtype.name, call(q[:, :, -1:], k, v))


def layer_cases() -> Iterator[Layer]:
    layers: list[tuple[str, str, Any, tuple[int, int], tuple[int, int]]] = [
        ("Linear", "", _linear, SMALL, (1536, 576)),
        ("Embedding", "", _embedding, SMALL, (1024, 576)),
        ("LayerNorm", "", partial(_norm, "layer_norm"), SMALL, (512, 1536)),
        ("RMSNorm", "", partial(_norm, "rms_norm"), SMALL, (512, 1536)),
        ("LoRA", "", _lora, SMALL, (1536, 576)),
        ("quantize", "8 bits, ", partial(_quantized, 8), (6, 128), (1536, 576)),
        ("quantize", "4 bits, ", partial(_quantized, 4), (6, 128), (1536, 576)),
        ("KVCache", "", _cache, SMALL, (256, 64)),
    ]
    for op, prefix, build, small, large in layers:
        make = partial(Layer, op=op, build=build)
        # A cache takes many small steps, each of which some libraries compile for each dtype.
        for dtype in FLOATS[1:] if op == "KVCache" else FLOATS:
            bench = "small" if dtype == "float32" else ""
            yield make(name=f"{prefix}typical", dtype=dtype, size=small, bench=bench)
        yield make(
            name=f"{prefix}model size", dtype="float32", size=large, bench="large", large=True
        )
