"""Each layer's call and gradients, judged by the operations that it stands for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from ..._backends.targets import target_of
from ..._backends.transfer import dtype_of, to_host
from ..._base.dtypes import FLOATS
from ..._base.types import Array
from ..._calls.operation import Operation
from ..._layers.basic import Embedding, LayerNorm, Linear, RMSNorm
from ..._layers.cache import KVCache
from ..._layers.images import BatchNorm, Conv, GroupNorm
from ..._layers.lora import LoRA
from ..._layers.module import Module
from ..._layers.quantized import quantize
from ..._ops.attention import attention
from ..._ops.channel_norms import batch_norm, group_norm
from ..._ops.conv import conv
from ..._ops.conv_proof import IMAGE
from ..._ops.embedding import embedding
from ..._ops.linear import linear
from ..._ops.norms import layer_norm, rms_norm
from ..._ops.quantized import quantized_linear
from ..._proofs.arguments import Arguments, call
from ..._proofs.draw import Draw
from ..._proofs.proof import SMALL
from ..._proofs.verdict import Expected, Host
from .case import Case, LayerCase, Rule, answer
from .gradients import check_gradients
from .target import Target


def _as(
    operation: Operation[..., Any], layer: object, dtype: str, *args: object, **settings: object
) -> Expected:
    return answer(operation, dtype, call(*args, **settings)).parts[0]


def _out_in(weight: Array, bias: Array | None = None) -> Linear:
    return Linear.from_weights(weight, bias, layout="out_in")


def _norm(kind: Callable[..., Module], *arrays: Array) -> Module:
    layer = kind(arrays[0].shape[0], target=target_of(arrays[0]), dtype=dtype_of(arrays[0]))
    for name, x in zip(layer.parameters(), arrays, strict=True):
        setattr(layer, name, x)
    return layer


def _lora(weight: Array, bias: Array, down: Array, up: Array) -> LoRA:
    layer = LoRA(Linear.from_weights(weight, bias, layout="in_out"), 6, alpha=3)
    layer.down, layer.up = down, up
    return layer


def _lora_answer(
    layer: LoRA, dtype: str, x: Host, weight: Host, bias: Host, down: Host, up: Host
) -> Expected:
    """Three operations and a sum, each of which rounds."""
    product = partial(_as, linear, layer, dtype)
    first, low = product(x, weight, bias), product(x, down)
    second = product(low.value.astype(dtype), up)
    carried = 2 * low.bound @ np.abs(up.astype(low.bound.dtype))
    value = first.value + second.value / 2
    bound = first.bound + (second.bound + carried) / 2
    return Expected(value, bound + float(ml_dtypes.finfo(dtype).eps) * np.abs(value), first.dtype)


def _quantized_answer(layer: Any, dtype: str, x: Host, weight: Host, bias: Host) -> Expected:
    return _as(quantized_linear, layer, dtype, x, to_host(layer.codes), to_host(layer.scales), bias)


def _steps(d: Draw, n: int, w: int) -> Arguments:
    """The query, key and value of one token, and then those of the prompt before it."""
    return call(*(d(1, heads, count, w) for count in (1, n - 1) for heads in (4, 2, 2)))


def _after_prompt(k: Array, v: Array, *prompt: Array) -> Callable[[Array], Array]:
    return lambda q: KVCache(prompt[0].shape[2] + 4).attend(*prompt)[1].attend(q, k, v)[0]


def _cache_answer(layer: object, dtype: str, q: Host, k: Host, v: Host, *prompt: Host) -> Expected:
    k, v = (np.concatenate(pair, -2) for pair in zip(prompt[1:], (k, v), strict=True))
    return _as(attention, layer, dtype, q, k, v)


def _gradients(case: LayerCase, t: Target) -> None:
    host = case.arguments()
    layer = case.make(*t.put_all(host).args[1:])
    check_gradients(
        t,
        lambda x, *arrays: case.make(*arrays)(x),
        lambda wide: case.expected(layer, "float64", *wide.args),
        host,
        # Quantizing rounds the weights, and a cache's prompt is attention over again.
        operands={"quantize": 1, "KVCache": 3}.get(case.op),
    )


def _tied_gradient(t: Target) -> None:
    d = Draw("tie", "float32")
    host = call(d.ids(10, 3), d(10, 4))
    placed = t.put_all(host)
    # Where gradients are asked of the array itself, the tie must hold though it was made earlier.
    earlier = Embedding.from_weights(placed.args[1]), _out_in(placed.args[1])

    def run(ids: Array, table: Array) -> object:
        made = (
            earlier if table is placed.args[1] else (Embedding.from_weights(table), _out_in(table))
        )
        return made[1](made[0](ids))

    def reference(wide: Arguments) -> Expected:
        ids, table = wide.args
        return _as(linear, None, "float64", table[ids], table.T)

    check_gradients(t, run, reference, host, placed=placed)


def _sizes(
    op: str, large: tuple[int, int], prefix: str = "", size: tuple[int, int] = SMALL, **parts: Any
) -> Iterator[Case]:
    usual = LayerCase(op=op, name=f"{prefix}typical", dtype="float32", size=size, **parts)
    # A cache takes many small steps, each of which some libraries compile for each dtype.
    for dtype in FLOATS[1:] if op == "KVCache" else FLOATS:
        yield replace(usual, dtype=dtype, bench="small" if dtype == "float32" else "")
    yield replace(usual, name=f"{prefix}model size", size=large, bench="large", large=True)
    yield Rule(op=op, name=f"{prefix}gradients", check=partial(_gradients, usual))


def layer_cases() -> Iterator[Case]:
    yield from _sizes(
        "Linear",
        (1536, 576),
        build=lambda d, n, w: call(d(4, w), d(n, w), d(n)),
        make=_out_in,
        expected=lambda layer, dtype, x, weight, bias: _as(linear, layer, dtype, x, weight.T, bias),
    )
    yield from _sizes(
        "Embedding",
        (1024, 576),
        build=lambda d, n, w: call(d.ids(2 * n, n), d(2 * n, w)),
        make=Embedding.from_weights,
        expected=partial(_as, embedding),
    )
    yield Rule(op="Embedding", name="a tied table gets both gradients", check=_tied_gradient)
    for kind, operation, count in ((LayerNorm, layer_norm, 2), (RMSNorm, rms_norm, 1)):
        yield from _sizes(
            kind.__name__,
            (512, 1536),
            build=lambda d, n, w, count=count: call(d(n, w), *(d(w) for _ in range(count))),
            make=partial(_norm, kind),
            expected=partial(_as, operation),
        )
    # They have the shapes of the operations' typical cases, which some libraries have compiled.
    images = partial(_sizes, large=(128, 128), size=IMAGE)
    yield from images(
        "Conv",
        build=lambda d, n, w: call(d(2, 2, n, w), d(3, 2, 3, 3), d(3)),
        make=partial(Conv.from_weights, padding=1),
        expected=partial(_as, conv, padding=1),
    )
    yield from images(
        "BatchNorm",
        build=lambda d, n, w: call(d(2, 4, n, w), d(4), d(4), d(4), np.abs(d(4, mean=2))),
        make=partial(_norm, BatchNorm),
        expected=lambda layer, dtype, x, *v: _as(batch_norm, layer, dtype, x, *v[2:], *v[:2]),
    )
    yield from images(
        "GroupNorm",
        build=lambda d, n, w: call(d(2, 4, n, w), d(4), d(4)),
        make=partial(_norm, partial(GroupNorm, 2)),
        expected=lambda layer, dtype, x, *vectors: _as(group_norm, layer, dtype, x, 2, *vectors),
    )
    yield from _sizes(
        "LoRA",
        (1536, 576),
        build=lambda d, n, w: call(d(4, w), d(w, n), d(n), d(w, 6, scale=w**-0.5), d(6, n)),
        make=_lora,
        expected=_lora_answer,
    )
    for bits in (8, 4):
        yield from _sizes(
            "quantize",
            (1536, 576),
            f"{bits} bits, ",
            (6, 128),
            build=lambda d, n, w: call(d(1, w), d(n, w), d(n)),
            make=lambda weight, bias, bits=bits: quantize(_out_in(weight, bias), bits=bits),
            expected=_quantized_answer,
        )
    yield from _sizes(
        "KVCache", (256, 64), build=_steps, make=_after_prompt, expected=_cache_answer
    )
