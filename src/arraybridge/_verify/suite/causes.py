"""Tell why a case failed, so that failures with one cause can be shown as one."""

import re
from collections.abc import Iterable

import numpy as np

from ..._base.dtypes import FLOATS
from ..._proofs.arguments import Arguments
from ..._proofs.precision import LIMIT
from ..._proofs.verdict import Host

WRONG_VALUES = "wrong values"


def cause_of(reason: str) -> str:
    """A reason without what differs from case to case."""
    if re.match(r"(array \d+: )?element \[|[\d,]+ of [\d,]+ elements differ", reason):
        return WRONG_VALUES
    return re.sub(r"\([\d, ]*\)|(?<![\w.])-?\d[\d.]*(e[-+]?\d+)?", "...", reason.partition("\n")[0])


def convention_in(calls: Iterable[Arguments]) -> str:
    """What some calls hold that libraries treat each in their own way. Empty for ordinary input."""
    for host in calls:
        floats = [x.astype(float) for x in host.arrays() if x.dtype.name in FLOATS]
        if not all(np.isfinite(x).all() for x in floats):
            return "NaN or an infinity"
        if any((np.abs(x) > LIMIT).any() for x in floats):
            return "huge values"
        if _hides_a_row(host):
            return "a row with everything hidden"
        if host.kwargs.get("eps") == 0:
            return "eps=0"
        if floats and _has_constant_row(floats[0]) and floats[0].shape[-1] <= 1024:
            return "a constant row"  # in a longer one, it is the sum that is tested
    return ""


def _hides_a_row(host: Arguments) -> bool:
    masks = [x for x in host.arrays() if x.dtype == bool and x.ndim]
    if host.kwargs.get("causal") is True and len(host.args) > 1:
        queries, keys = (x.shape[-2] for x in host.args[:2])
        earlier = np.tri(queries, keys, keys - queries, bool)
        masks = [earlier & mask for mask in masks or [True]]
    return not all(x.any(-1).all() for x in masks)


def _has_constant_row(x: Host) -> bool:
    return bool(x.ndim and x.size and (x == x[..., :1]).all(-1).any())
