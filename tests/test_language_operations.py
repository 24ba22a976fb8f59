"""The operations of language models, against torch's own functions, and what they may cost."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import arraybridge as ab
from arraybridge._proofs import expect
from plugins.torch.calls import Unreadable

seeds, sizes = st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 3, 7, 20])


def agree(op, args, kwargs, due):
    """The reference, NumPy, and torch with and without reading values, all give torch's answer."""

    def on_torch():
        def moved(x):
            return ab.to(x, "torch:cpu") if ab.is_array(x) else x

        return op(*map(moved, args), **{name: moved(x) for name, x in kwargs.items()})

    with Unreadable():
        unread = on_torch()
    reference = expect(op, args, kwargs).value.astype(float)
    for got in reference, op(*args, **kwargs), on_torch(), unread:
        np.testing.assert_allclose(got, due, rtol=1e-9, atol=1e-9)


@settings(max_examples=30)
@given(seeds, sizes | st.just(300), sizes | st.just(330), sizes | st.none(), st.data())
def test_attention(seed, queries, keys, window, data):
    rng = np.random.default_rng(seed)
    q, k, v = (rng.normal(size=(h, n, 4)) for h, n in [(4, queries), (2, keys), (2, keys)])
    shapes = st.none() | st.sampled_from([(keys,), (queries, 1), (4, queries, keys)])
    mask, bias = (
        shape and rng.normal(size=shape) for shape in (data.draw(shapes), data.draw(shapes))
    )
    mask = None if mask is None else mask > -1
    bias = None if bias is None else np.where(bias > -1, bias, -np.inf)
    softcap, causal = data.draw(st.sampled_from([None, 1.5])), bool(window or seed % 2)

    scores = torch.tensor(q) @ torch.tensor(k).repeat_interleave(2, 0).mT / 2
    scores = scores if softcap is None else softcap * torch.tanh(scores / softcap)
    seen = torch.ones(queries, keys, dtype=torch.bool)
    if causal:
        seen = seen.tril(keys - queries).triu(keys - queries - (window or keys) + 1)
    seen = seen if mask is None else seen & torch.tensor(mask)
    scores = (scores + torch.tensor(0 if bias is None else bias)).masked_fill(~seen, -np.inf)
    due = scores.softmax(-1).nan_to_num() @ torch.tensor(v).repeat_interleave(2, 0)
    options = {"mask": mask, "bias": bias, "causal": causal, "window": window, "softcap": softcap}
    agree(ab.attention, (q, k, v), options, due)


@settings(max_examples=20)
@given(seeds, sizes, sizes, st.booleans())
def test_rope_turns_a_part_as_complex_numbers_do(seed, pairs, rest, interleaved):
    rng = np.random.default_rng(seed)
    x, frequencies = rng.normal(size=(2, 3, 2 * pairs + rest - 1)), rng.random(pairs)
    positions, due = rng.integers(0, 5000, 3), x.copy()
    parts = [np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]]
    a, b = [np.s_[..., at : 2 * pairs : 2] for at in (0, 1)] if interleaved else parts
    turned = (x[a] + 1j * x[b]) * np.exp(1j * positions[:, None] * frequencies)
    due[a], due[b] = turned.real, turned.imag
    agree(ab.rope, (x, positions), {"frequencies": frequencies, "interleaved": interleaved}, due)


@given(seeds, sizes, sizes | st.just(300), sizes, st.sampled_from([3, 10**6]))
def test_top_k(seed, rows, width, k, kinds):
    rng, k = np.random.default_rng(seed), min(k, width)
    x = (rng.integers(kinds, size=(rows, width)) * rng.choice([-1.0, 1], width)).astype("float32")
    x[0, rng.integers(width, size=seed % 3)] = -np.nan
    values, indices = torch.tensor(x).sort(descending=True, stable=True)
    reference = [part.value for part in expect(ab.top_k, (x, k), {}).parts]
    with Unreadable():
        native = ab.top_k(torch.tensor(x), k)
    for got in reference, ab.top_k(x, k), ab.top_k(x.tolist(), k), native:
        np.testing.assert_array_equal(got[0], values[:, :k])
        np.testing.assert_array_equal(got[1], indices[:, :k])


@given(seeds, sizes, sizes)
def test_cross_entropy(seed, rows, classes):
    rng = np.random.default_rng(seed)
    logits, where = rng.normal(size=(rows, classes)) * 30, rng.random(rows) < 0.7
    labels = np.where(where, rng.integers(classes, size=rows), -100)
    due = functional.cross_entropy(torch.tensor(logits), torch.tensor(labels), reduction="none")
    logits[~where] = np.nan
    agree(ab.cross_entropy, (logits, labels), {"where": where}, due)


@given(seeds, sizes, sizes, sizes)
def test_expert_linear(seed, rows, count, chosen):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(2, rows, 3)), rng.normal(size=(count, 3, 5))
    experts = rng.choice(rng.integers(count, size=chosen), (2, rows))
    due = torch.tensor(x)[..., None, :] @ torch.tensor(weights[experts])
    agree(ab.expert_linear, (x, weights, experts), {}, due[..., 0, :])


def test_a_bias_and_frequencies_have_no_part_in_the_dtype():
    x = np.ones((1, 2, 4), np.float16)
    assert ab.attention(x, x, x, bias=np.zeros(2)).dtype == np.float16
    assert ab.rope(x, [0, 1], frequencies=np.ones(2)).dtype == np.float16


def test_a_kernel_that_does_not_know_a_window_never_sees_one():
    def attention(q, k, v, *, mask, causal, scale):
        return q * 0 - 1

    hook = ab.hookimpl(lambda backend: {"attention": attention})
    x = np.ones((1, 3, 2))
    with ab.use_plugin(SimpleNamespace(arraybridge_kernels=hook), "old"):
        assert (ab.attention(x, x, x, causal=True) == -1).all()
        for new in {"window": 2}, {"softcap": 1.0}, {"bias": [0.0]}:
            assert (ab.attention(x, x, x, causal=True, **new) == 1).all()


def peak(function):
    tracemalloc.start()
    function()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


@pytest.mark.parametrize("options", [{}, {"softcap": 5.0}])
def test_the_work_under_a_window_is_linear_in_the_sequence(options):
    def flops(length):
        x = torch.ones(1, 1, length, 8, device="meta", requires_grad=True)
        with FlopCounterMode(display=False) as counter:
            ab.attention(x, x, x, causal=True, window=16, **options).sum().backward()
        return counter.get_total_flops()

    assert 3 * flops(512) < flops(2048) < 4.5 * flops(512)


def test_the_memory_under_a_window_is_linear_in_the_sequence():
    x, options = np.ones((1, 8192, 2), np.float32), {"causal": True, "window": 8, "scale": 1.0}
    assert peak(lambda: ab.portable("attention", x, x, x, **options)) < 4e6
    assert peak(lambda: expect("attention", (x, x, x), options)) < 12e6


def test_the_cost_counts_the_keys_that_are_seen():
    q, k = np.ones((1, 5, 1)), np.ones((1, 6, 1))
    assert ab.attention.work(q, k, k, causal=True, window=3).multiply_adds == 2 * (2 + 4 * 3)


@pytest.mark.parametrize("rows", [4, 500])
def test_expert_linear_widens_and_copies_one_matrix_at_a_time(rows):
    x, weights = np.ones((rows, 128), np.float32), np.ones((64, 128, 128), np.float16)
    experts = np.arange(rows) % 4
    assert peak(lambda: ab.portable("expert_linear", x, weights, experts)) < weights.nbytes * 0.7
    with FlopCounterMode(display=False) as counter:  # here the experts cannot be read
        ab.expert_linear(*[torch.tensor(a) for a in (x, weights, experts)])
    assert 0 < counter.get_total_flops() <= 2 * (2 * rows * 128 * 128)


@pytest.mark.parametrize("width", [4, 512])  # the wide ones go to the CPU kernels
def test_a_bad_index_is_named(width):
    x = np.ones((2, width), np.float32)
    with pytest.raises(IndexError, match="expert 2 is outside the weights"):
        ab.expert_linear(x, np.ones((2, width, 64), np.float32), [0, 2])
    with pytest.raises(IndexError, match="label -100 is outside the classes"):
        ab.cross_entropy(x, [0, -100])
