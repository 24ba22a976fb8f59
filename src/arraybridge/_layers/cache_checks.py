"""What a cache refuses."""

from .._backends.library import Library
from .._base.types import Array, Shape
from .._calls.operands import FLOAT, reconcile
from .._calls.shapes import ShapeError, tidy, unknown
from .cache_steps import Arrays, Note, Step


def check_step(cache: Arrays, note: Note | None, step: Step) -> None:
    q, k, v, keys = step.q, step.k, step.v, cache["keys"]
    ks, vs = k.shape, v.shape
    if keys is None:
        check_known("k", ks)
    if len(ks) < 3 or len(q.shape) != len(ks) or ks[:-1] != vs[:-1] or q.shape[-2] != ks[-2]:
        raise ShapeError(
            f"KVCache: q, k and v have shapes {tidy(q.shape)}, {tidy(ks)} and {tidy(vs)}, but "
            "must be (..., heads, seq, d) for the same tokens"
        )
    if step.keep is not None:
        check_keep(step.keep, (*ks[:-3], ks[-2]))
    if keys is not None:
        _check_match(step.library, k, v, keys, cache["values"])
    if "window" in cache and (step.window is None or step.window > cache["window"]):
        raise ValueError(
            f"KVCache: window is {step.window}, but this cache began with a window of "
            f"{cache['window']}, and drops the tokens that are further back"
        )

    total = ks[-2] + (note.length if note else 0)
    if note and note.loan:
        note.loan.most = max(note.loan.most, total)
        total += note.loan.length
    if total > cache["capacity"]:
        raise IndexError(
            f"KVCache: {total} tokens do not fit its capacity of {cache['capacity']}; "
            "make the cache larger"
        )
    for name, x in ("mask", step.mask), ("bias", step.bias):
        if x is None or x.shape[-1:] in ((), (1,), (cache["capacity"],)):
            continue
        if note and note.loan:
            note.loan.exact = True
        if (note or keys is None) and x.shape[-1] != total:
            raise ShapeError(
                f"KVCache: {name} has shape {tidy(x.shape)}, but its last axis must be 1, the "
                f"{total} tokens so far, or the capacity of {cache['capacity']}"
            )


def _check_match(library: Library, k: Array, v: Array, keys: Array, values: Array) -> None:
    ks, vs, shape = k.shape, v.shape, keys.shape
    if shape[:-2] != ks[:-2] or shape[-1] != ks[-1] or values.shape[-1] != vs[-1]:
        raise ShapeError(
            f"KVCache: k and v have shapes {tidy(ks)} and {tidy(vs)}, but the cache holds "
            f"{tidy(shape)} and {tidy(values.shape)}"
        )
    device_of = library.device_of
    if (
        type(keys) is not type(k)
        or keys.dtype != k.dtype
        or not device_of(keys) == device_of(k) == device_of(v)
    ):
        roles = {"k": FLOAT, "v": FLOAT, "cache": FLOAT}
        reconcile("KVCache", roles, (k, v, keys))  # explains mixed targets
        if (had := library.dtype_name(keys.dtype)) != (got := library.dtype_name(k.dtype)):
            raise TypeError(f"KVCache: k is {got}, but the cache holds {had}")


def check_known(name: str, shape: Shape) -> None:
    if any(unknown(size) for size in shape):
        raise ShapeError(f"KVCache: {name} has shape {tidy(shape)}, but a cache needs every size")


def check_keep(keep: Array | None, shape: Shape) -> None:
    if keep is not None and tuple(keep.shape) != tuple(shape):
        raise ShapeError(f"KVCache: keep has shape {tidy(keep.shape)}, but must have {tidy(shape)}")


def check_trim(length: int, least: int, most: int) -> None:
    if not least <= length <= most:
        why = "; it has dropped the tokens before its window" if 0 <= length < least else ""
        raise ValueError(
            f"KVCache: it can be trimmed to {least} to {most} tokens, not {length}{why}"
        )
