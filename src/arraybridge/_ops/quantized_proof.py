"""The proof of `quantized_linear`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._proofs.arguments import Arguments, Builder, call, ones
from .._proofs.draw import NAN, SINGLE, Draw, put
from .._proofs.precision import Precision
from .._proofs.products import affine, double, flat
from .._proofs.proof import Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host


def _expected(
    p: Precision, x: Host, codes: Host, scales: Host, bias: Host | None = None
) -> Expected:
    packed = codes.dtype == np.uint8
    inner, (width, groups) = x.shape[-1], scales.shape
    group = 32 if packed else 64

    def columns(rows: slice) -> Host:
        block = codes[rows].reshape(len(codes[rows]), groups, 16 if packed else 64)
        if packed:
            block = np.concatenate([block % 16, block // 16], axis=-1).astype(np.int8) - 8
        weight = block * double(scales[rows])[..., None]
        return weight.reshape(len(block), groups * group)[:, :inner].T

    extra: Host | float = 0.0
    if packed:
        # A kernel may multiply by the raw nibbles and take their offset of 8 off afterwards.
        size = np.pad(np.abs(double(flat(x))), ((0, 0), (0, groups * group - inner)))
        extra = 64 * size.reshape(len(size), groups, group).sum(-1) @ np.abs(double(scales)).T
    return affine(flat(x), columns, width, bias, p, (*x.shape[:-1], width), extra)


def _rows(
    bits: int, *leading: int, bias: bool = True, nan: bool = False, scale: str = "float32"
) -> Builder:
    """The count is of outputs, so that it is the weight that grows to a kernel's thresholds."""

    def build(d: Draw, n: int, w: int) -> Arguments:
        group, top = (64, 128) if bits == 8 else (32, 8)
        groups = -(-w // group)
        codes: Host = put(d.ids(2 * top, n, groups * group) - top, np.s_[:, w:], 0).astype(np.int8)
        if bits == 4:
            halves = (codes + 8).astype(np.uint8).reshape(n, groups, 2, 16)
            codes = (halves[:, :, 0] + 16 * halves[:, :, 1]).reshape(n, groups * 16)
        x = d(*leading, w)
        scales = d(n, groups, scale=1 / top, dtype=scale)
        return call(put(x, (0, -1), NAN) if nan else x, codes, scales, d(n) if bias else None)

    return build


def _samples(bits: int) -> Iterator[Sample]:
    rows, odd = partial(_rows, bits), partial(Sample, size=(7, 67))
    yield from typical(rows(1), large=(1536, 576), size=(6, 128))
    yield odd("a part group", rows(4), vary=("values",))
    yield odd("no bias", rows(4, bias=False), SINGLE)
    yield odd("NaN", rows(4, nan=True), SINGLE)
    yield odd("half scales", rows(4, scale="float16"), SINGLE)
    yield odd("bfloat16 scales", rows(1, scale="bfloat16"), SINGLE)
    yield odd("many rows", rows(5, 7), SINGLE)
    yield Sample("long sums", rows(), SINGLE, size=(3, 3072))


_CODES = np.zeros((4, 64), np.int8)

QUANTIZED_LINEAR = Proof(
    expected=_expected,
    cases=[replace(s, name=f"{bits} bits, {s.name}") for bits in (8, 4) for s in _samples(bits)],
    bad_inputs=[
        ones((2, 65), _CODES, (4, 1)),
        ones((2, 64), _CODES, (4, 2)),
        ones((2, 64), _CODES, (4, 1), (1,)),
    ],
    empty_inputs=[ones((0, 64), _CODES, (4, 1))],
    scaling=Scaling("one row by n x n in 8 bits", 2, lambda d, n: _rows(8, 1, bias=False)(d, n, n)),
    # Packed weights may be counted one by one, or by the byte.
    counts=lambda x, codes, *_: [codes.size, codes.size * (2 if codes.dtype == np.uint8 else 1)],
)
