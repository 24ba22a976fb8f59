"""Where values tie, the index of any of them is right."""

import re

import numpy as np

from .calls import Named
from .tensors import Host, widened

_ALONG = (
    "max", "min", "argmax", "argmin", "sort", "topk", "kthvalue", "median", "nanmedian", "mode",
    "cummax", "cummin",
)  # fmt: skip
_POOL = re.compile(r"max_pool(\d)d")


def settle(name: str, named: Named, due: list[Host], got: list[Host]) -> list[Host]:
    """The right results, with torch's own choice wherever that is as good as the reference's."""
    pool = _POOL.search(name)
    if not (pool or name in _ALONG) or "backward" in name or named.get("stable"):
        return due
    x, dim = np.atleast_1d(widened(named["self"])), named.get("dim")
    if len(due) != 2 - name.startswith("arg") or due[-1].shape != got[-1].shape or not x.size:
        return due
    shape, indices = due[-1].shape, [due[-1], got[-1]]
    if pool:
        x, dim = x.reshape(*x.shape[: -int(pool[1])], -1), -1
    elif dim is None:
        x, dim = x.reshape(-1), 0
    dim %= x.ndim
    rows = (*x.shape[:dim], due[-1].size * x.shape[dim] // x.size, *x.shape[dim + 1 :])
    right, chosen = (i.reshape(rows) for i in indices)
    inside = (chosen >= 0) & (chosen < x.shape[dim])
    theirs = np.take_along_axis(x, np.where(inside, chosen, 0), dim)
    if name == "topk" and not named["sorted"]:
        # Put the reference in the order that torch chose.
        ranks = theirs.argsort(dim, stable=True).argsort(dim)
        by_size = np.take_along_axis(x, right, dim).argsort(dim)
        right = np.take_along_axis(np.take_along_axis(right, by_size, dim), ranks, dim)
        due = [np.take_along_axis(x, right, dim).reshape(shape), right]
    ours = np.take_along_axis(x, right, dim)
    good = inside & ((ours == theirs) | ((ours != ours) & (theirs != theirs)))
    if name in ("sort", "topk"):
        twice = (np.diff(np.sort(chosen, dim), axis=dim) == 0).any(dim, keepdims=True)
        good &= ~twice
    return [*due[:-1], np.where(good, chosen, right).reshape(shape)]
