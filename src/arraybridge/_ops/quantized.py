"""`linear` on weights that are stored as small integers, with a scale for each group."""

from .._backends.registry import library_of
from .._backends.transfer import dtype_of
from .._base.types import Array, DType, Shape, Shaped
from .._calls.operation import operation
from .._calls.shapes import ShapeError, check_vector, tidy, unknown
from .linear import product_cost

GROUP = {8: 64, 4: 32}
"""By bits: how many neighbouring inputs share a scale."""
BITS = {"int8": 8, "uint8": 4}
"""By the dtype of the codes."""

_WEIGHTS_AT_ONCE = 1 << 22


def _check(x: Shaped, codes: Shaped, scales: Shaped, bias: Shaped | None) -> None:
    shape, bits = x.shape, BITS[dtype_of(codes)]
    if not shape or unknown(shape[-1]) or len(codes.shape) != 2:
        raise ShapeError(
            f"quantized_linear: x has shape {tidy(shape)} and codes {tidy(codes.shape)}, "
            "but they must be (..., in) and a matrix"
        )
    wanted = stored_shapes(shape[-1], codes.shape[0], bits)
    if (codes.shape, scales.shape) != wanted:
        raise ShapeError(
            f"quantized_linear: x has shape {tidy(shape)}, which at {bits} bits takes codes "
            f"{wanted[0]} and scales {wanted[1]}, not {tidy(codes.shape)} and {tidy(scales.shape)}"
        )
    check_vector("quantized_linear", "bias", bias, codes.shape[0])


def _shape(x: Shaped, codes: Shaped, *others: object) -> Shape:
    return (*x.shape[:-1], codes.shape[0])


@operation(
    operands={"x": "float", "codes": "codes", "scales": "scales", "bias": "float"},
    check=_check,
    shape=_shape,
    cost=lambda x, codes, scales, bias: product_cost(_shape(x, codes), x.shape[-1], bias),
    proof=f"{__name__}_proof:QUANTIZED_LINEAR",
)
def quantized_linear(x: Array, codes: Array, scales: Array, bias: Array | None = None) -> Array:
    """`linear` with the weight that ``codes`` and ``scales`` stand for; see `quantize`.

    Each row of ``codes`` holds one output's weights, padded with zeros to whole groups.
    int8 codes have a scale for every 64: ``weight = code * scale``. uint8 codes hold two weights
    a byte, with a scale for every 32: ``weight = (nibble - 8) * scale``, where byte ``j`` of a
    group holds weight ``j`` in its low half and weight ``j + 16`` in its high half.

    Shapes: x ``(..., in)``, scales ``(out, groups)``, bias ``(out,)`` -> ``(..., out)``.
    """
    xp, width, outputs = library_of(x).xp, x.shape[-1], codes.shape[0]
    step = max(_WEIGHTS_AT_ONCE // max(width, 1), 1)
    parts = []
    for start in range(0, max(outputs, 1), step):
        rows = slice(start, min(start + step, outputs))
        weights = dequantize(codes[rows, :], scales[rows, :], width, x.dtype)
        parts.append(xp.matmul(x, xp.matrix_transpose(weights)))
    product = parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1)
    return product if bias is None else product + bias


def stored_shapes(width: int, rows: int, bits: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shapes of the codes and the scales for ``rows`` rows of ``width`` weights."""
    groups = -(-width // GROUP[bits])
    return (rows, groups * GROUP[bits] * bits // 8), (rows, groups)


def dequantize(codes: Array, scales: Array, width: int, dtype: DType) -> Array:
    """The weights ``(..., width)`` that rows of codes stand for."""
    library = library_of(codes)
    xp, bits = library.xp, BITS[library.dtype_name(codes.dtype)]
    grouped = xp.reshape(codes, (*scales.shape, GROUP[bits] * bits // 8))
    if bits == 4:
        values = xp.astype(xp.concat([grouped & 15, grouped >> 4], axis=-1), dtype) - 8.0
    else:
        values = xp.astype(grouped, dtype)
    weights = values * library.cast(scales, dtype)[..., None]
    return xp.reshape(weights, (*scales.shape[:-1], scales.shape[-1] * GROUP[bits]))[..., :width]
