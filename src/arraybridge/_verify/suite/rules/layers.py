"""What layers promise beyond their call."""

from typing import Any

import numpy as np

import arraybridge as ab

from ..case import answer, call
from ..draw import Draw
from ..site import Site, require
from .book import rule
from .places import scratch_file


@rule("Linear")
def both_layouts(t: Site) -> None:
    weight, bias, x = t.put([[1, 2], [3, 4]]), t.put([1, -1]), t.put([[2, 1], [0, 1]])
    t.same(ab.Linear.from_weights(weight, bias, layout="out_in")(x), [[5, 9], [3, 3]])
    t.same(ab.Linear.from_weights(weight, bias, layout="in_out")(x), [[6, 7], [4, 3]])


@rule("Linear")
def one_seed_gives_one_layer(t: Site) -> None:
    layer, rng = ab.Linear(4, 3, 7, target=t.target), np.random.default_rng(7)
    t.same(layer.weight, rng.uniform(-0.5, 0.5, (4, 3)), "float32")
    t.same(layer.bias, rng.uniform(-0.5, 0.5, 3), "float32")


@rule("Linear")
def it_moves_and_the_original_stays(t: Site) -> None:
    layer = ab.Linear(4, 3, 7)
    moved = ab.to(layer, t.target)
    require(list(moved.parameters()) == ["weight", "bias"], f"it has {list(moved.parameters())}")
    for name, x in layer.parameters().items():
        require(type(x) is np.ndarray, f"the original's {name} was replaced")
        t.same(moved.parameters()[name], x)


@rule("Linear")
def two_fold_into_one(t: Site) -> None:
    first = ab.Linear.from_weights(t.put([[1, 2], [3, 4]]), t.put([1, -1]), layout="out_in")
    second = ab.Linear.from_weights(t.put([[1, 0], [2, -1]]), t.put([0, 5]), layout="in_out")
    t.same(first.then(second)(t.put([[2, 1], [0, 1]])), [[23, -4], [9, 2]])


@rule("LayerNorm")
def it_starts_plain_and_keeps_its_eps(t: Site) -> None:
    t.close(ab.LayerNorm(2, eps=3, target=t.target)(t.put([0, 2])), [-0.5, 0.5])


@rule("RMSNorm")
def it_starts_at_one_and_keeps_its_eps(t: Site) -> None:
    t.close(ab.RMSNorm(2, eps=3, target=t.target)(t.put([1, -1])), [0.5, -0.5])


@rule("LoRA")
def it_starts_as_its_base_and_merges(t: Site) -> None:
    base = ab.Linear.from_weights(t.put([[1, 2], [3, 4]]), t.put([1, -1]), layout="out_in")
    layer, x = ab.LoRA(base, 1, 0), t.put([[2, 1], [0, 1]])
    t.same(layer(x), [[5, 9], [3, 3]])
    layer.down, layer.up = t.put([[1], [2]]), t.put([[1, -1]])
    t.same(layer(x), [[9, 5], [5, 1]])
    t.same(layer.merge()(x), [[9, 5], [5, 1]])


@rule("quantize")
def weights_move_by_under_a_step(t: Site) -> None:
    weight = Draw("quantize", "float32")(67, 7)
    plain = ab.Linear.from_weights(t.put(weight), layout="in_out")
    for bits, steps in ((8, 254), (4, 8)):
        layer: Any = ab.quantize(plain, bits=bits)
        host = call(np.eye(67), t.get(layer.codes), t.get(layer.scales))
        error = np.abs(answer("quantized_linear", "float64", host).value - weight)
        allowed = 1.001 * np.abs(weight).max(axis=0) / steps
        require((error <= allowed).all(), f"at {bits} bits a weight moved by {error.max():.3g}")
        t.same(plain.weight, weight)


@rule("quantize")
def it_saves_and_loads(t: Site) -> None:
    layer = ab.quantize(ab.Linear(67, 7, 0, target=t.target), bits=4)
    with scratch_file() as path:
        ab.save(path, layer)
        loaded = ab.load(path, t.target)
        for name, x in layer.parameters().items():
            t.same(loaded[name], t.get(x))


def _step(t: Site, cache: Any, value: float, keep: Any = None) -> Any:
    """With zero queries and keys, the result is the mean of the values that are seen."""
    zero = t.put([[[[0]]]])
    keep = None if keep is None else t.put([[keep]], "bool")
    return cache.attend(zero, zero, t.put([[[[value]]]]), keep=keep)


@rule("KVCache")
def two_continuations_stay_apart(t: Site) -> None:
    _, prefix = _step(t, ab.KVCache(3), 1)
    _, left = _step(t, prefix, 2)
    _, right = _step(t, prefix, 8)
    t.close(_step(t, left, 6)[0], [[[[3]]]])
    t.close(_step(t, right, 6)[0], [[[[5]]]])


@rule("KVCache")
def padding_is_never_seen(t: Site) -> None:
    _, cache = _step(t, ab.KVCache(3), np.nan, keep=False)
    _, cache = _step(t, cache, 2)
    t.close(_step(t, cache, 6)[0], [[[[4]]]])


@rule("KVCache")
def past_its_capacity_there_is_no_plausible_answer(t: Site) -> None:
    cache = ab.KVCache(3)
    for value in range(3):
        _, cache = _step(t, cache, value)
    try:
        result, _ = _step(t, cache, 3)
    except IndexError:
        return
    t.same(result, [[[[np.nan]]]])
