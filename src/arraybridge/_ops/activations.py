"""Elementwise activations."""

import math

from .._backends.targets import namespace
from .._base.types import Array, Namespace
from .._calls.operation import operation
from .._calls.settings import flag
from .._calls.shapes import count, same_shape

# The standard has no erf. With t = 4 / (4 + a), the normal tail beyond a >= 0 is
# exp(-a**2 / 2) * t * P(2 t - 1). These are Chebyshev fits of P, highest power first.
_TAIL_32 = (
    -4.183288427e-07, 3.928038870e-05, 3.337756057e-05, -3.908342710e-04, -8.699577191e-04,
    1.877972992e-03, 1.509915121e-02, 4.663170149e-02, 9.678434979e-02, 1.519740991e-01,
    1.888212826e-01,
)  # fmt: skip
_TAIL_64 = (
    3.7341198774887576e-11, -4.214620484319719e-10, 1.0443709631083569e-10,
    4.012985628570631e-09, -4.3547812948647285e-09, -1.9686736076177096e-08,
    3.979109847948726e-08, 6.617114031617589e-08, -2.560592247141351e-07,
    -1.5622854202251649e-07, 1.480322355528757e-06, 1.7864506480482754e-07,
    -8.78624703290086e-06, -4.769171283300536e-07, 5.777374668713712e-05,
    3.333605188788428e-05, -0.0004077046156947422, -0.0008699230891126944,
    0.0018850472417491558, 0.01509914372258702, 0.04663046448991294,
    0.09678435018555673, 0.15197416049297302, 0.18882128260393785,
)  # fmt: skip

_SATURATED = 40.0
"""Beyond this, both forms of GELU are exactly x or zero."""


@operation(
    operands={"x": "float"},
    check=lambda x, *, approximate: {"approximate": flag("gelu", "approximate", approximate)},
    shape=same_shape,
    cost=lambda x, *, approximate: 8 * count(x.shape),
    proof=f"{__name__}_proof:GELU",
)
def gelu(x: Array, *, approximate: bool = False) -> Array:
    """``x`` times the normal distribution function of ``x``; ``approximate`` takes the tanh form.

    >>> round(gelu(1.0), 6), round(gelu(1.0, approximate=True), 6)
    (0.841345, 0.841192)
    """
    xp = namespace(x)
    near = xp.clip(x, -_SATURATED, _SATURATED)
    if approximate:
        return x * _sigmoid(math.sqrt(8 / math.pi) * near * (1.0 + 0.044715 * near * near), xp)
    t = 4.0 / (4.0 + _magnitude(near, xp))
    u = 2.0 * t - 1.0
    first, second, *lower = _TAIL_32 if x.dtype == xp.float32 else _TAIL_64
    polynomial = first * u + second
    for coefficient in lower:
        polynomial = polynomial * u + coefficient
    tail = xp.exp(-0.5 * near * near) * t * polynomial
    return x * xp.where(x < 0, tail, 1.0 - tail)


@operation(
    operands={"x": "float"},
    shape=same_shape,
    cost=lambda x: 4 * count(x.shape),
    proof=f"{__name__}_proof:SILU",
)
def silu(x: Array) -> Array:
    """``x * sigmoid(x)``, also known as swish.

    >>> silu([0.0, 100.0])
    [0.0, 100.0]
    """
    return x * _sigmoid(x, namespace(x))


@operation(
    operands={"x": "float"},
    shape=same_shape,
    cost=lambda x: 3 * count(x.shape),
    proof=f"{__name__}_proof:SIGMOID",
)
def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``, which keeps its relative accuracy far below zero.

    >>> sigmoid([0.0, 100.0])
    [0.5, 1.0]
    """
    return _sigmoid(x, namespace(x))


@operation(
    operands={"x": "float"},
    shape=same_shape,
    cost=lambda x: count(x.shape),
    proof=f"{__name__}_proof:RELU",
)
def relu(x: Array) -> Array:
    """``max(x, 0)``. NaN stays NaN, and the gradient at zero is 0.

    >>> relu([-1.0, 2.0])
    [0.0, 2.0]
    """
    return namespace(x).where(x <= 0, 0.0, x)


def _magnitude(x: Array, xp: Namespace) -> Array:
    # The gradient of abs is 0 at 0, where the branches need it to be 1.
    return xp.where(x < 0, -x, x)


def _sigmoid(x: Array, xp: Namespace) -> Array:
    small = xp.exp(-_magnitude(x, xp))
    return xp.where(x < 0, small, 1.0) / (1.0 + small)
