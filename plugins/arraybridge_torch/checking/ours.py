"""Operators whose first result is that of one of our operations, and so has its proven bound."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraybridge.testing import Expected, expect

from .calls import Named
from .tensors import Host
from .windows import per_axis


def _of(operation: str, *args: Any, **kwargs: Any) -> Expected:
    expected = expect(operation, args, kwargs, dtype=args[0].dtype.name)
    assert isinstance(expected, Expected)
    return expected


def _product(a: Host, b: Host, *_: object) -> Expected:
    return _of("matmul", a, b)


def _addmm(bias: Host, x: Host, weight: Host, beta: float, alpha: float) -> Expected | None:
    plain = beta == alpha == 1 and bias.shape == weight.shape[1:] and x.itemsize > 2
    return _of("linear", x, weight, bias) if plain and x.dtype.kind == "f" else None


def _softmax(operation: str) -> Callable[..., Expected | None]:
    return lambda x, dim, widen: _of(operation, x, dim) if x.ndim and not widen else None


def _layer_norm(x: Host, shape: list[int], weight: Any, bias: Any, eps: float) -> Expected | None:
    return _of("layer_norm", x, weight, bias, eps=eps) if len(shape) == 1 and eps > 0 else None


def _batch_norm(x: Host, *rest: Any) -> Expected | None:
    weight, bias, mean, variance, training, _, eps = rest
    return None if training else _of("batch_norm", x, mean, variance, weight, bias, eps=eps)


def _convolution(x: Host, weight: Host, bias: Any, *rest: Any) -> Expected | None:
    stride, padding, dilation = (per_axis(setting, x.ndim - 2) for setting in rest[:3])
    if rest[3] or x.itemsize == 2:
        return None
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": rest[5]}
    return _of("conv", x, weight, bias, **settings)


def _avg_pool(axes: int) -> Callable[..., Expected | None]:
    def pool(x: Host, size: Any, stride: Any, padding: Any, *rest: Any) -> Expected | None:
        if rest != (False, True, None) or x.ndim != axes + 2:
            return None
        size, stride, padding = (per_axis(s, axes) for s in (size, stride or size, padding))
        return _of("avg_pool", x, size, stride=stride, padding=padding)

    return pool


def _attention(q: Host, k: Host, v: Host, _: float, causal: bool, *rest: Any) -> Expected | None:
    mask, scale = rest
    if mask is not None or q.itemsize == 2 or (causal and q.shape[-2] != k.shape[-2]):
        return None
    return _of("attention", q, k, v, causal=causal, scale=scale)


_OURS: dict[str, Callable[..., Expected | None]] = {
    **dict.fromkeys(("mm.default", "bmm.default", "mv.default", "dot.default"), _product),
    "addmm.default": _addmm,
    "_softmax.default": _softmax("softmax"),
    "_log_softmax.default": _softmax("log_softmax"),
    "gelu.default": lambda x, form: _of("gelu", x, approximate=form == "tanh"),
    "silu.default": lambda x: _of("silu", x),
    "native_layer_norm.default": _layer_norm,
    "native_group_norm.default": lambda x, weight, bias, n, c, size, groups, eps: _of(
        "group_norm", x, groups, weight, bias, eps=eps
    ),
    "native_batch_norm.default": _batch_norm,
    "convolution.default": _convolution,
    "avg_pool2d.default": _avg_pool(2),
    "avg_pool3d.default": _avg_pool(3),
    "_scaled_dot_product_flash_attention_for_cpu.default": _attention,
}


def first_result(name: str, named: Named) -> Expected | None:
    """``named`` holds host arrays. torch has other conventions than ours for what is not finite."""
    arrays = [x for x in named.values() if isinstance(x, np.ndarray)]
    if name not in _OURS or arrays[0].dtype.kind in "biu":
        return None
    if arrays[0].dtype.kind == "c" and _OURS[name] is not _product:
        return None
    if not all(x.size and np.isfinite(x).all() for x in arrays):
        return None
    return _OURS[name](*named.values())
