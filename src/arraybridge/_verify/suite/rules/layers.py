"""What layers promise beyond their call."""

from typing import Any

import numpy as np

from ...._layers.basic import LayerNorm, Linear, RMSNorm
from ...._layers.cache import KVCache
from ...._layers.checkpoint import load
from ...._layers.lora import LoRA
from ...._layers.quantized import quantize
from ...._layers.save import save
from ...._layers.to import to
from ...._ops.quantized import quantized_linear
from ...._proofs.arguments import call
from ...._proofs.draw import Draw
from ..case import answer
from ..target import Target, require
from .places import scratch_file
from .registry import rule


@rule("Linear")
def both_layouts(t: Target) -> None:
    weight, bias, x = t.put([[1, 2], [3, 4]]), t.put([1, -1]), t.put([[2, 1], [0, 1]])
    t.same(Linear.from_weights(weight, bias, layout="out_in")(x), [[5, 9], [3, 3]])
    t.same(Linear.from_weights(weight, bias, layout="in_out")(x), [[6, 7], [4, 3]])


@rule("Linear")
def one_seed_gives_one_layer(t: Target) -> None:
    layer, rng = Linear(4, 3, 7, target=t.name), np.random.default_rng(7)
    t.same(layer.weight, rng.uniform(-0.5, 0.5, (4, 3)), "float32")
    t.same(layer.bias, rng.uniform(-0.5, 0.5, 3), "float32")


@rule("Linear")
def it_moves_and_the_original_stays(t: Target) -> None:
    layer = Linear(4, 3, 7)
    moved = to(layer, t.name)
    require(list(moved.parameters()) == ["weight", "bias"], f"it has {list(moved.parameters())}")
    for name, x in layer.parameters().items():
        require(type(x) is np.ndarray, f"the original's {name} was replaced")
        t.same(moved.parameters()[name], x)


@rule("Linear")
def two_fold_into_one(t: Target) -> None:
    first = Linear.from_weights(t.put([[1, 2], [3, 4]]), t.put([1, -1]), layout="out_in")
    second = Linear.from_weights(t.put([[1, 0], [2, -1]]), t.put([0, 5]), layout="in_out")
    t.same(first.then(second)(t.put([[2, 1], [0, 1]])), [[23, -4], [9, 2]])


@rule("LayerNorm")
def it_starts_plain_and_keeps_its_eps(t: Target) -> None:
    t.close(LayerNorm(2, eps=3, target=t.name)(t.put([0, 2])), [-0.5, 0.5])


@rule("RMSNorm")
def it_starts_at_one_and_keeps_its_eps(t: Target) -> None:
    t.close(RMSNorm(2, eps=3, target=t.name)(t.put([1, -1])), [0.5, -0.5])


@rule("LoRA")
def it_starts_as_its_base_and_merges(t: Target) -> None:
    base = Linear.from_weights(t.put([[1, 2], [3, 4]]), t.put([1, -1]), layout="out_in")
    layer, x = LoRA(base, 1, 0), t.put([[2, 1], [0, 1]])
    t.same(layer(x), [[5, 9], [3, 3]])
    layer.down, layer.up = t.put([[1], [2]]), t.put([[1, -1]])
    t.same(layer(x), [[9, 5], [5, 1]])
    t.same(layer.merge()(x), [[9, 5], [5, 1]])


@rule("quantize")
def weights_move_by_under_a_step(t: Target) -> None:
    weight = Draw("quantize", "float32")(67, 7)
    plain = Linear.from_weights(t.put(weight), layout="in_out")
    for bits, steps in ((8, 254), (4, 8)):
        layer: Any = quantize(plain, bits=bits)
        host = call(np.eye(67), t.get(layer.codes), t.get(layer.scales))
        error = np.abs(answer(quantized_linear, "float64", host).parts[0].value - weight)
        allowed = 1.001 * np.abs(weight).max(axis=0) / steps
        require((error <= allowed).all(), f"at {bits} bits a weight moved by {error.max():.3g}")
        t.same(plain.weight, weight)


@rule("quantize")
def it_saves_and_loads(t: Target) -> None:
    layer = quantize(Linear(67, 7, 0, target=t.name), bits=4)
    with scratch_file() as path:
        save(path, layer)
        loaded = load(path, t.name)
        for name, x in layer.parameters().items():
            t.same(loaded[name], t.get(x))


def _step(t: Target, cache: Any, value: float, keep: Any = None) -> Any:
    """With zero queries and keys, the result is the mean of the values that are seen."""
    zero = t.put([[[[0]]]])
    keep = None if keep is None else t.put([[keep]], "bool")
    return cache.attend(zero, zero, t.put([[[[value]]]]), keep=keep)


@rule("KVCache")
def two_continuations_stay_apart(t: Target) -> None:
    _, prefix = _step(t, KVCache(3), 1)
    _, left = _step(t, prefix, 2)
    _, right = _step(t, prefix, 8)
    t.close(_step(t, left, 6)[0], [[[[3]]]])
    t.close(_step(t, right, 6)[0], [[[[5]]]])


@rule("KVCache")
def padding_is_never_seen(t: Target) -> None:
    _, cache = _step(t, KVCache(3), np.nan, keep=False)
    _, cache = _step(t, cache, 2)
    t.close(_step(t, cache, 6)[0], [[[[4]]]])


@rule("KVCache")
def past_its_capacity_there_is_no_plausible_answer(t: Target) -> None:
    cache = KVCache(3)
    for value in range(3):
        _, cache = _step(t, cache, value)
    try:
        result, _ = _step(t, cache, 3)
    except IndexError:
        return
    t.same(result, [[[[np.nan]]]])
