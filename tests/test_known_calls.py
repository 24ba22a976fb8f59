"""A call that skips its checks, because an equal one passed them, must not be told apart."""

import gc
import weakref

import numpy as np
import pytest

import arraybridge as ab

targets = pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
widths = pytest.mark.parametrize("width", [4, 2048])


def draw(seed, target, *shape, dtype="float32"):
    return ab.to(np.random.default_rng(seed).standard_normal(shape), target, dtype=dtype)


def calls(seed, target, width):
    x, heads = draw(seed, target, 5, width), draw(seed, target, 2, 2, 3, width)
    ids = ab.to(np.random.default_rng(seed).integers(0, 99, (2, 3)), target)
    return [
        lambda: ab.softmax(x, 0, where=x[0] > 0),
        lambda: ab.softmax(x, [0, 1]),
        lambda: ab.log_softmax(x, (1,)),
        lambda: ab.layer_norm(x, None, x[1], eps=seed + 0.5),
        lambda: ab.rms_norm(x, x[0].tolist()),
        lambda: ab.rms_norm(x, ab.to(x[0], target, dtype="float16")),
        lambda: ab.gelu(x, approximate=seed % 2),
        lambda: ab.rope(heads, ids),
        lambda: ab.attention(heads, heads, heads, mask=ids[0] > 40),
        lambda: ab.attention(heads, heads[:1], heads[0], causal=True),
    ]


@targets
@widths
def test_a_repeat_sees_its_own_values_and_settings(target, width):
    for seed in (0, 1, 0, 2):
        for call in calls(seed, target, width):
            checked = []
            ab.explain(lambda: checked.append(call()))  # noqa: B023 (observed calls skip nothing)
            np.testing.assert_array_equal(ab.to(call(), "numpy"), ab.to(checked[0], "numpy"))


@targets
@widths
def test_bad_calls_still_raise_after_good_ones(target, width):
    x = draw(0, target, 5, width)
    ab.rms_norm(x, x[0], eps=1e-3)
    other = draw(0, "torch:cpu" if target == "numpy" else "numpy", width)
    masked = np.ma.masked_array(np.ones(width, "float32"))
    for weight, eps, error in [
        (x[0, 1:], 1e-3, ab.ShapeError),
        (other, 1e-3, TypeError),
        (masked, 1e-3, TypeError),
        (x[0], -1e-3, ValueError),
        (x[0], [1e-3], TypeError),
    ]:
        with pytest.raises(error):
            ab.rms_norm(x, weight, eps=eps)


@pytest.mark.parametrize(("good", "bad"), [(1, True), (-1, -1.0), ((1,), (True,))])
def test_a_setting_that_only_equals_a_good_one_is_still_refused(good, bad):
    x = draw(0, "numpy", 2, 3)
    ab.softmax(x, good)
    with pytest.raises(TypeError, match="axis"):
        ab.softmax(x, bad)


@targets
def test_a_setting_that_is_an_array_is_read_each_time(target):
    x, eps = ab.to([3.0], target), ab.to(np.array(0.0), target)
    assert float(ab.rms_norm(x, eps=eps)[0]) == pytest.approx(1)
    eps += 16
    assert float(ab.rms_norm(x, eps=eps)[0]) == pytest.approx(0.6)


@widths
def test_a_gradient_is_not_lost_to_an_earlier_call_without_one(width):
    x = draw(0, "torch:cpu", 5, width)
    assert not ab.rms_norm(x, x[0]).requires_grad
    assert ab.rms_norm(x, x[0].clone().requires_grad_()).requires_grad


@widths
def test_no_operand_is_kept_alive(width):
    x = draw(0, "numpy", 1, 7, width)
    mask = x > 0
    alive = [weakref.ref(x), weakref.ref(mask)]
    ab.softmax(x, where=mask), ab.attention(x, x, x, mask=mask[0, 0, :1])
    del x, mask
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


@targets
def test_a_cache_checks_a_step_that_differs_from_the_last(target):
    x = draw(0, target, 2, 1, 1, 4)
    _, cache = ab.KVCache(3).attend(x, x, x)
    _, cache = cache.attend(x, x, x)
    with pytest.raises(ab.ShapeError):
        cache.attend(x[:1], x[:1], x[:1])
    with pytest.raises(IndexError):
        cache.attend(x, x, x)[1].attend(x, x, x)
    vars(cache)["keys"] = cache.keys[:1]
    with pytest.raises(ab.ShapeError):
        cache.attend(x, x, x)


def test_the_sign_of_a_zero_setting_is_kept():
    scaled = ab.operation(lambda x, *, by: x * by)
    assert [np.signbit(scaled(np.ones(()), by=by)) for by in (0.0, -0.0, 0.0)] == [0, 1, 0]
