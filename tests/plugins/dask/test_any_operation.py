"""Operations, operands and settings that Dask has no plan for."""

import inspect

import dask
import dask.array as da
import numpy as np
import pytest

import arraybridge as ab
from arraybridge_dask.kernels import PLANS
from plugins.strangers import CALLS


@pytest.mark.parametrize("name", CALLS)
def test_a_strangers_operation_is_lazy_and_right(name):
    function, *host = CALLS[name]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        lazy = function(*[da.from_array(x, chunks=4) for x in host])
    expected = function(*host)
    for a, b in zip(*[x if isinstance(x, tuple) else [x] for x in (lazy, expected)], strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.compute(), b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", PLANS)
def test_no_plan_would_swallow_an_argument_that_is_added_later(name):
    parameters = inspect.signature(PLANS[name]).parameters.values()
    assert not [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def test_the_body_takes_a_call_that_the_plan_does_not_know():
    x = da.ones((1, 4, 2), chunks=2)
    run = ab.backend_of(x).compile("attention", lambda *arrays, stride=None, **settings: stride)
    assert run(x, x, x, mask=None, causal=True, scale=1.0).shape == x.shape
    assert run(x, x, x, mask=None, causal=True, scale=1.0, stride=2) == 2
