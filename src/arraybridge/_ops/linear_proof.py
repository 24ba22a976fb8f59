"""The proofs of `matmul` and `linear`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._base.dtypes import INTEGERS
from .._calls.shapes import ShapeError
from .._proofs.arguments import Arguments, Builder, call, ones
from .._proofs.draw import NAN, SINGLE, WIDE, Draw, array, put
from .._proofs.precision import Precision
from .._proofs.products import affine, double, flat
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host


def _matmul(p: Precision, a: Host, b: Host, *, strict: bool = False) -> Expected:
    left = a[None, :] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if p.dtype.kind in "iu":
        # Unsigned arithmetic wraps, so it is exact modulo every narrower width.
        value = np.einsum("...ik,...kj->...ij", left.astype(np.uint64), right.astype(np.uint64))
        return Expected(value.astype(p.dtype).reshape(shape), np.zeros(()), p.dtype)
    return affine(left, lambda s: double(right[..., s]), right.shape[-1], None, p, shape)


def _linear(p: Precision, x: Host, weight: Host, bias: Host | None = None) -> Expected:
    width = weight.shape[1]
    return affine(flat(x), lambda s: double(weight[:, s]), width, bias, p, (*x.shape[:-1], width))


def _matmul_samples() -> Iterator[Sample]:
    def plain(d: Draw, n: int, w: int) -> Arguments:
        return call(d(n, w), d(w, min(n, w)))

    def small(d: Draw, *shape: int) -> Host:
        return d.ids(11, *shape, dtype=d.dtype.name)

    yield from typical(plain, large=(512, 576))
    yield Sample("short sums", plain, size=(6, 3))
    yield Sample("long sums", plain, size=(3, 3072))
    yield Sample(
        "long sums of one sign",
        lambda d, n, w: call(d(n, w, mean=2), d(w, 3, mean=2)),
        size=(3, 3072),
    )
    yield Sample(
        "equal terms",
        lambda d, n, w: call(d.full(0.1, n, w), d.full(1, w, 3)),
        WIDE,
        size=(1, 4096),
    )
    yield Sample("large values", lambda d, n, w: call(d.within(1e15, n, w), d(w, 6)), WIDE)
    yield Sample(
        "large terms that cancel",
        lambda d, n, w: call(d.full(300, n, w), d.full(np.resize([[300], [-300]], (w, 1)), w, 6)),
    )
    yield Sample(
        "NaN", lambda d, n, w: call(put(d(n, w), (0, 0), NAN), put(d(w, 6), (-1, -1), NAN))
    )
    yield Sample(
        "NaN times zero", lambda d, n, w: call(d.full(0, n, w), put(d(w, 6), (0, 0), NAN)), SINGLE
    )
    shapes: dict[str, Builder] = {
        "matrix by vector": lambda d, n, w: call(d(n, w), d(w)),
        "vector by matrix": lambda d, n, w: call(d(w), d(w, n)),
        "vector by vector": lambda d, n, w: call(d(w), d(w)),
        "stack by matrix": lambda d, n, w: call(d(2, n, w), d(w, 6)),
        "matrix by stack": lambda d, n, w: call(d(n, w), d(2, w, 6)),
        "vector by stack": lambda d, n, w: call(d(w), d(2, w, n)),
        "stacks that broadcast": lambda d, n, w: call(d(2, 1, n, w), d(3, w, 6)),
    }
    for name, build in shapes.items():
        yield Sample(name, build, ("float16", "float32", "int32"))
    yield Sample("small integers", lambda d, n, w: call(small(d, n, w), small(d, w, 6)), INTEGERS)
    yield Sample("integers that wrap", plain, INTEGERS)
    yield Sample("complex", plain, ("complex64", "complex128"))
    for dtype, left, right in (
        ("float64", "float32", "float64"),
        ("float32", "float16", "float32"),
        ("float32", "bfloat16", "float16"),
        ("int16", "int8", "uint8"),
    ):
        yield Sample(
            f"{left} by {right}",
            lambda d, n, w, a=left, b=right: call(d(n, w, dtype=a), d(w, 6, dtype=b)),
            (dtype,),
        )
    yield Sample("integers by floats", lambda d, n, w: call(d.ids(9, n, w), d(w, 6)))


def _linear_samples() -> Iterator[Sample]:
    """The count is of outputs, so that it is the weight that grows to a kernel's thresholds."""

    def rows(*leading: int, weight: str | None = None, out_in: bool = False) -> Builder:
        def build(d: Draw, n: int, w: int) -> Arguments:
            matrix = d(n, w, dtype=weight).T if out_in else d(w, n, dtype=weight)
            return call(d(*leading, w), matrix, d(n))

        return build

    odd = partial(Sample, size=(7, 67))
    yield from typical(rows(4), large=(1536, 576))
    yield Sample("no bias", lambda d, n, w: call(d(4, w), d(w, n)))
    yield Sample("short sums", rows(4), size=(6, 3))
    yield Sample("long sums", rows(3), size=(3, 3072))
    yield Sample(
        "equal terms",
        lambda d, n, w: call(d.full(0.1, 1, w), d.full(1, w, n)),
        WIDE,
        size=(3, 4096),
    )
    yield Sample(
        "too many equal terms for one accumulator",
        lambda d, n, w: call(d.full(1.1, 1, w), d.full(1.1, w, n)),
        SINGLE,
        size=(1, 32767),
        may_need_kernel=True,
        large=True,
    )
    yield Sample("square weight", lambda d, n, w: call(d(4, w), d(w, w), d(w)), SINGLE)
    yield Sample("a vector", rows(), SINGLE)
    yield Sample("leading axes", rows(2, 3), ("float16", "float32"))
    for out_in in (False, True):
        order = "out_in" if out_in else "in_out"
        yield odd(f"1 rows, {order}", rows(1, out_in=out_in), vary=("values",))
        for count in (7, 16, 35):
            yield odd(f"{count} rows, {order}", rows(count, out_in=out_in), WIDE)
        for half in ("float16", "bfloat16"):
            for count in (1, 7, 35):
                build = rows(count, weight=half, out_in=out_in)
                name = f"{count} rows, {order}, {half} weight"
                yield odd(name, build, SINGLE, vary=["values"] if count == 1 else [])
    yield Sample("half weight", rows(4, weight="bfloat16"), ("float64",))
    yield Sample(
        "subnormal half weight",
        lambda d, n, w: call(d(4, w), d(w, n, scale=1e-6, dtype="float16")),
        SINGLE,
    )
    for half in ("float16", "bfloat16"):
        yield Sample(
            f"NaN in a {half} weight",
            lambda d, n, w, t=half: call(d(4, w), put(d(w, n, dtype=t), (-1, 0), NAN)),
            SINGLE,
        )
    yield Sample(
        "NaN", lambda d, n, w: call(put(d(4, w), (1, -1), NAN), d(w, n), put(d(n), 0, NAN))
    )
    yield Sample(
        "NaN times zero", lambda d, n, w: call(d.full(0, 4, w), put(d(w, n), (0, 0), NAN)), SINGLE
    )
    yield Sample("one outlier", lambda d, n, w: call(put(d(4, w), np.s_[:, 0], 9e3), d(w, n), d(n)))
    yield Sample(
        "a bias that cancels",
        lambda d, n, w: call(d(4, w, scale=0.1, mean=1), d.full(1, w, n), d.full(-w, n)),
    )


def _exact(dtype: str, big: int) -> Example:
    x = array([[big]], dtype)
    return Example(f"{dtype} is exact", call(x, np.ones_like(x)), x, exact=True)


_MATRIX = array([[5, -2, 1, 4], [-5, 5, 5, 0], [5, 0, 0, 4]])
_VECTOR = array([1, 0, 0.5, 1])

MATMUL = Proof(
    expected=_matmul,
    cases=[*_matmul_samples()],
    examples=[
        _exact("int64", 2**53 + 1),
        _exact("int32", 2**24 + 1),
        Example(
            "a ragged list names its row",
            ones((1, 3), [[1.0], [1.0], [1.0] * 3]),
            raises=ShapeError,
            mentions="2",
        ),
        Example("a vector on the right", call(_MATRIX, _VECTOR), [9.5, -2.5, 9.0], exact=True),
        Example(
            "a vector on the right",
            call(_MATRIX, _VECTOR, strict=True),
            raises=ShapeError,
            mentions="strict",
        ),
    ],
    bad_inputs=[
        ones((2, 3), (2, 3)),
        ones((2, 1), (3, 2)),
        ones((3,), (4,)),
        ones((), (2, 3)),
        ones((2, 2, 3), (3, 3, 2)),
        ones((2, 3), (3,), strict=True),
        ones((1, 2, 3), (3, 2), strict=True),
    ],
    empty_inputs=[ones((2, 0), (0, 2)), ones((0, 3), (3, 2))],
    scaling=Scaling("n x n by n x n", 3, lambda d, n: call(d(n, n), d(n, n))),
)

LINEAR = Proof(
    expected=_linear,
    cases=[*_linear_samples()],
    bad_inputs=[
        *(ones((2, 3), weight) for weight in ((2, 3), (3,), (1, 3, 2))),
        ones((2, 1), (3, 2)),
        *(ones((2, 3), (3, 2), bias) for bias in ((1,), (3,), (1, 2), (2, 2), ())),
    ],
    empty_inputs=[ones((3, 0), (0, 2), (2,)), ones((0, 3), (3, 2), (2,)), ones((2, 3), (3, 0))],
    scaling=Scaling("n x n by n x n", 3, lambda d, n: call(d(n, n), d(n, n), d(n))),
    counts=lambda x, weight, bias=None: [weight.size],
)
