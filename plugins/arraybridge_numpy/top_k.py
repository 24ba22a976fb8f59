"""top_k with one sort, of the winners alone where rows are long."""

import numpy as np

import arraybridge as ab

_LONGEST_SORTED = 256
"""Up to so many values, sorting them all takes fewer calls than finding the winners."""


def top_k(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    rows = x.reshape(-1, x.shape[-1])
    if x.dtype.kind in "iu":
        keys = ~rows
    else:
        keys = -rows.astype(np.promote_types(x.dtype, np.float32), copy=False)
        if np.isnan(keys).any():
            return NotImplemented
    lines = np.arange(len(rows))[:, None]
    if x.size <= _LONGEST_SORTED or not 0 < 4 * k <= x.shape[-1]:
        indices = keys.argsort(kind="stable")[:, :k]
    else:
        last = np.partition(keys, k - 1)[:, k - 1 : k]
        wins = keys <= last
        if np.count_nonzero(wins) > k * len(rows):  # the last place is tied
            ties = keys == last
            room = k - np.count_nonzero(wins ^ ties, axis=1, keepdims=True)
            wins &= ~ties | (ties.cumsum(1) <= room)
        winners = np.flatnonzero(wins).reshape(-1, k) % x.shape[-1]
        indices = winners[lines, keys[lines, winners].argsort(kind="stable")]
    shape = (*x.shape[:-1], k)
    return rows[lines, indices].reshape(shape), np.ascontiguousarray(indices).reshape(shape)


KERNELS = {"top_k": ab.Kernel(top_k, thresholds=[_LONGEST_SORTED])}
