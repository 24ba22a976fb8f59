"""Where torch's CPU kernels round to half precision more often than our bounds allow."""

from dataclasses import replace

from arraybridge.testing import Expected

from .balls import size
from .calls import Named
from .tensors import Host


def allow(name: str, named: Named, parts: list[Expected | None], half: float) -> None:
    """Widen the bounds in ``parts``. ``half`` is one rounding."""

    def widen(i: int, error: Host) -> None:
        if part := parts[i]:
            parts[i] = replace(part, bound=part.bound + error)

    if name == "_log_softmax" and parts[0]:
        # The sum of exponentials is rounded, and so is its logarithm.
        widen(0, half * (1 + size(parts[0].value)))
    elif name == "native_layer_norm_backward":
        # The weight's and the bias's gradients are added up in the tensors' own dtype, so each row
        # may cost one rounding of the largest partial sum.
        shape = named["normalized_shape"]
        grad, x = (named[k].astype(float).reshape(-1, *shape) for k in ("grad_out", "input"))
        mean, scale = (
            named[k].astype(float).reshape(-1, *[1] * len(shape)) for k in ("mean", "rstd")
        )
        for i, terms in (1, grad * (x - mean) * scale), (2, grad):
            widen(i, half * len(x) * size(terms.cumsum(0)).max(0, initial=0))
