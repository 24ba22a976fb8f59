"""The keywords that `adapt_namespace` adds, against array-api-strict's own."""

from functools import partial

import array_api_strict as strict
import numpy as np
import pytest

import arraybridge as ab

X = np.random.default_rng(0).integers(1, 4, (3, 9)).astype(np.int8)
xp = ab.adapt_namespace(np, argsort=partial(np.argsort, stable=True))


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sort", {"descending": True}),
        ("argsort", {"descending": True}),
        ("argsort", {"stable": True}),
        ("sum", {"dtype": "int16", "keepdims": True}),
        ("prod", {"dtype": "float32"}),
        ("cumulative_sum", {"include_initial": True, "dtype": "int8"}),
        ("cumulative_prod", {"include_initial": True}),
    ],
)
def test_a_keyword_means_what_the_standard_says(name, options, axis):
    def run(xp):
        given = {key: getattr(xp, x) if key == "dtype" else x for key, x in options.items()}
        return np.from_dlpack(getattr(xp, name)(xp.asarray(X, device=None), axis=axis, **given))

    np.testing.assert_array_equal(run(xp), run(strict), strict=True)


def test_clip_and_astype_copy_unless_told_not_to():
    assert xp.clip(X, max=2).tolist() == np.minimum(X, 2).tolist()
    assert not np.shares_memory(xp.clip(X), X)
    assert not np.shares_memory(xp.astype(X, X.dtype), X)
    assert xp.astype(X, X.dtype, copy=False) is X
