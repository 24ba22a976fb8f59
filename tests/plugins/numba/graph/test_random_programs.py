"""Seeded random programs give the eager answers when the kernels run them.

They hold views, writes in place, inputs that overlap, and special values. Their functions are the
ones whose results IEEE fixes, so the answers must be equal. ``ARRAYBRIDGE_FUZZ_CASES=500`` makes a
long run of it.
"""

import os
import random

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("numba")

import arraybridge as ab

CASES = int(os.environ.get("ARRAYBRIDGE_FUZZ_CASES", "6"))
DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int64", "int8", "uint8"]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, 6e4]

NEW = """{a} + {b}; {a} - {b}; {a} * {b}; {a} * {n}; {n} - {a}; {a} + {n}; -{a}; abs({a}); {a} ** 2
xp.where({a} < {b}, {a}, {b}); xp.where({a} != {b}, {n}, {b}); xp.where({a} >= {n}, {a}, -{b})
xp.where(({a} > 1) & ~({b} == 2), {a}, {b}); xp.maximum({a}, {b}) + 0; xp.clip({a}, 1, 5)
xp.astype(xp.astype({a}, xp.float32) * 3, {a}.dtype) if floating else {a} ^ {b}
xp.astype(xp.astype({a}, xp.bool), {a}.dtype); {a} / {b} if floating else {a} | {b}
{n} / {a} if floating else ~{a}; {a} / {n} if floating else {a} & 7; xp.flip({a}, axis=0)
{a} if floating else {a} // 3; xp.floor({a}); xp.round({a}); xp.full_like({a}, {n})
xp.matrix_transpose({a}); xp.reshape(xp.matrix_transpose({a}), (-1,)).reshape(size, size)
{a} + {b}[{i}]; {a} * {b}[:, {i}, None]; {a} - {b}[{i}, {j}]; xp.roll({a}, 1, axis=1)
xp.concat([{a}[:{i}], {b}[{i}:]]); xp.concat([{a}[:, ::2], {b}[:, 1::2]], axis=-1)
xp.stack([{a}, {b}], axis=-1)[..., 1]; xp.asarray({a}, copy=True)
{a} + xp.max({b}, axis=0) * 2 + 0"""
WRITES = """{a} += {b} * 2; {a} *= {n}; {a} -= {a}[{i}] + 0; {a}[{i}] = {b}[:, {j}] + 0
{a}[:, {j}] = {n}; {a}[1:] = {b}[:-1] * 2; {a}[::2, 1:] += {b}[::2, :-1] - 1
{a}[{i}, {j}] = {b}[{j}, {i}]; {a}[...] = xp.where({a} > {b}, {b}, {a})"""
# torch refuses these where the two sides overlap.
OVERLAPPING = "{a} += {b}; {a}[1:] = {b}[:-1]; {a} -= xp.matrix_transpose({a}); {a} *= {b}[{i}]"


def forms(text):
    return [form.strip() for line in text.splitlines() for form in line.split(";")]


def source(rng, size, floating, overlapping):
    names, lines = ["x", "y", "z"], []
    writes = forms(WRITES) + forms(OVERLAPPING) * overlapping
    for step in range(12):
        parts = {"a": rng.choice(names[-3:]), "b": rng.choice(names)}
        parts |= {"i": rng.randrange(size), "j": rng.randrange(size)}
        parts["n"] = rng.choice([2, 0.1, 300.7] if floating else [2, 100])
        if rng.random() < 0.25:
            lines.append(rng.choice(writes).format(**parts | {"a": rng.choice(names)}))
        else:
            lines.append(f"v{step} = {rng.choice(forms(NEW)).format(**parts)}")
            names.append(f"v{step}")
    lines.append(f"return {', '.join([*names[-2:], rng.choice(names)])}")
    return "def program(x, y, z):\n    xp = ab.namespace(x)\n    " + "\n    ".join(lines)


def inputs(seed, size, dtype, target, overlap):
    """The memory, and three inputs that lie in it."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-120, 120, (3 * size, size + 1))
    if "float" in dtype:
        values.ravel()[rng.integers(values.size, size=len(SPECIAL))] = SPECIAL
    else:
        values = values.astype(np.int64)
    memory = ab.to(values.astype(getattr(ml_dtypes, dtype, dtype)), target)
    second = 1 if overlap else size
    return memory, memory[:size, 1:], memory[second : second + size, :-1].T, memory[-size:, 1:]


def bits(x):
    x = ab.to(x, "numpy")
    if "float" not in x.dtype.name:
        return x.dtype, x.shape, x.tolist()
    return x.dtype, x.shape, repr(x.astype(np.float64).tolist())  # tells the zeros apart


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("target", ["numpy", "torch:cpu"])
def test_a_random_program_gives_the_eager_answer(target, seed):
    if target not in ab.targets():
        pytest.skip(f"no {target}")
    rng = random.Random(f"{target} {seed}")
    dtype, size = rng.choice(DTYPES), rng.choice([3, 19, 130])
    text = source(rng, size, "float" in dtype, target == "numpy")
    scope = {"ab": ab, "size": size, "floating": "float" in dtype}
    exec(text, scope)
    fast, kept = ab.compile(scope["program"]), []
    with np.errstate(all="ignore"):
        for call in range(3):
            ours, theirs = (inputs([seed, call], size, dtype, target, call == 1) for _ in range(2))
            got, expected = fast(*ours[1:]), scope["program"](*theirs[1:])
            kept += zip([*got, ours[0]], [*expected, theirs[0]], strict=True)
        assert "compiled on" in ab.explain(fast, *inputs(0, size, dtype, target, False)[1:])
    for at, (got, expected) in enumerate(kept):
        same = bits(got) == bits(expected)
        assert same, f"{dtype}, {size}, result {divmod(at, 4)}:\n{text}"
