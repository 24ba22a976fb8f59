"""Where torch's CPU kernels round to half precision more often than our bounds allow."""

from dataclasses import replace

import ml_dtypes

from arraybridge.testing import Expected

from .balls import Roundings, size
from .calls import Named
from .tensors import Host
from .windows import partial_sums


def allow(name: str, named: Named, parts: list[Expected | None], r: Roundings) -> None:
    """Widen the bounds in ``parts``."""
    half, tiny = r.half, float(ml_dtypes.finfo(r.dtype).smallest_subnormal)

    def widen(i: int, error: Host) -> None:
        if part := parts[i]:
            parts[i] = replace(part, bound=part.bound + error)

    if name == "_log_softmax" and parts[0]:
        # The sum of exponentials is rounded, and so is its logarithm.
        widen(0, half * (1 + size(parts[0].value)))
    elif name == "_softmax" and parts[0]:
        widen(0, 2 * half * size(parts[0].value))  # the exponentials wait in the result
    elif name in ("convolution", "convolution_backward"):
        shape = {"shape": parts[0] and parts[0].value.shape}
        for i, count, total in partial_sums(name, named | shape):
            widen(i, half * (2 + count**0.5) * size(total) + count * tiny)
    elif name == "native_layer_norm_backward":
        # The weight's and the bias's gradients are added up in the tensors' own dtype, so each row
        # may cost one rounding of the largest partial sum.
        shape = named["normalized_shape"]
        grad, x = (named[k].astype(float).reshape(-1, *shape) for k in ("grad_out", "input"))
        mean, scale = (
            named[k].astype(float).reshape(-1, *[1] * len(shape)) for k in ("mean", "rstd")
        )
        for i, terms in (1, grad * (x - mean) * scale), (2, grad):
            widen(i, len(x) * (half * size(terms.cumsum(0)).max(0, initial=0) + tiny))
