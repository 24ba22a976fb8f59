"""The main namespace of the Array API standard, 2025.12, on lists of Python numbers."""

# This file only re-exports, and its lists read best packed.
# ruff: noqa: F401, I001
# fmt: off

from math import e, inf, nan, pi

from . import _host, _indexing
from ._array import Array
from ._creation import (
    arange, asarray, empty, empty_like, eye, full, full_like, linspace, meshgrid, ones, ones_like,
    tril, triu, zeros, zeros_like,
)
from ._dtypes import (
    bool, complex128, complex64, float32, float64, int16, int32, int64, int8, uint16, uint32,
    uint64, uint8,
)
from ._elementwise import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_invert,
    bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, clip, conj, copysign,
    cos, cosh, divide, equal, exp, expm1, floor, floor_divide, greater, greater_equal, hypot, imag,
    isfinite, isinf, isnan, less, less_equal, log, log10, log1p, log2, logaddexp, logical_and,
    logical_not, logical_or, logical_xor, maximum, minimum, multiply, negative, nextafter,
    not_equal, positive, pow, real, reciprocal, remainder, round, sign, signbit, sin, sinh, sqrt,
    square, subtract, tan, tanh, trunc,
)
from ._host import from_dlpack
from ._indexing import take, take_along_axis
from ._info import __array_namespace_info__
from ._layout import broadcast_shapes
from ._linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from ._manipulation import (
    broadcast_arrays, broadcast_to, concat, expand_dims, flip, moveaxis, permute_dims, repeat,
    reshape, roll, squeeze, stack, tile, unstack,
)
from ._promotion import astype, can_cast, finfo, iinfo, isdtype, result_type
from ._reductions import (
    all, any, argmax, argmin, count_nonzero, cumulative_prod, cumulative_sum, diff, max, mean, min,
    prod, std, sum, var,
)
from ._searching import (
    argsort, isin, nonzero, searchsorted, sort, unique_all, unique_counts, unique_inverse,
    unique_values, where,
)

__array_api_version__ = "2025.12"
newaxis = None
