"""Calls that differ from an earlier one only in their values skip the checks.

A decoding step makes hundreds of small calls, and the same ones as the step before.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .._base.types import Array

Repeat = Callable[[Array, Array, Array, Array], Array]
"""Runs a known kind of call. It gets the operands in order, and None up to four."""

MOST_KNOWN = 4096


def repeater(
    candidates: Sequence[Callable[..., Any]],
    roles: Sequence[str],
    given: Sequence[Array],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Repeat | None:
    """How to repeat the call whose ``given`` operands the checks made into these arguments."""
    keyword = roles[-1] if roles[-1] in kwargs else None
    count = len(roles) - (keyword is not None)
    checked = [*args[:count], *([kwargs[keyword]] if keyword else [])]
    views = []
    for at, (old, new) in enumerate(zip(given, checked, strict=True)):
        if new is not old:
            if (index := _added_axes(old.shape, new.shape)) is None:
                return None
            views.append((at, index))

    # A kernel declines by metadata alone, so one that declines now always will.
    while prepare := getattr(candidates[0], "prepare", None):
        if (prepared := prepare(*args, **kwargs)) is None:
            break
        if prepared is not NotImplemented:
            return _viewing(prepared, views)
        candidates = candidates[1:]
    # The function outlives the call, so it must hold no array.
    settings = {name: value for name, value in kwargs.items() if name != keyword}
    return _viewing(_in_turn(candidates, count, args[count:], keyword, settings), views)


def _in_turn(
    candidates: Sequence[Callable[..., Any]],
    count: int,
    rest: tuple[Any, ...],
    keyword: str | None,
    settings: dict[str, Any],
) -> Repeat:
    def repeat(*operands: Array) -> Array:
        args = operands[:count] + rest
        kwargs = {keyword: operands[count], **settings} if keyword else settings
        for candidate in candidates:
            if (result := candidate(*args, **kwargs)) is not NotImplemented:
                break
        return result

    return repeat


def _added_axes(old: Sequence[int], new: Sequence[int]) -> tuple[Any, ...] | None:
    """The index that makes one shape into the other, if they differ only by axes of size 1."""
    left, index = [*old], []
    for size in new:
        kept = left[:1] == [size]
        if not kept and size != 1:
            return None
        index.append(slice(None) if kept else None)
        left = left[kept:]
    return None if left else tuple(index)


def _viewing(repeat: Repeat, views: list[tuple[int, Any]]) -> Repeat:
    def with_views(*given: Array) -> Array:
        operands = [*given]
        for at, index in views:
            operands[at] = operands[at][index]
        return repeat(*operands)

    return with_views if views else repeat
