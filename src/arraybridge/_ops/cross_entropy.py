"""The loss of a classifier or a language model."""

import math

from .._backends.registry import library_of
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.shapes import ShapeError, check_fits, count, differ, tidy, unknown
from .indices import check_indices, safe_indices
from .softmax import exponentials


def _check(logits: Shaped, labels: Shaped, *, where: Shaped | None) -> None:
    shape, given = logits.shape, labels.shape
    if not shape or unknown(shape[-1]) or (shape[-1] == 0 and 0 not in given):
        fault = "must be (..., classes) with a known number of classes, at least one"
    elif len(given) != len(shape) - 1 or any(map(differ, given, shape)):
        fault = f"labels {tidy(given)} must have one class for each row: {tidy(shape[:-1])}"
    else:
        return None if where is None else check_fits("cross_entropy", "where", where.shape, given)
    raise ShapeError(f"cross_entropy: logits has shape {tidy(shape)}, but {fault}")


def _check_labels(logits: Array, labels: Array, *, where: Array | None) -> None:
    fault = "cross_entropy: label {} is outside the classes 0 to {}; where= leaves rows out"
    check_indices(fault, labels, logits.shape[-1], where)


@operation(
    operands={"logits": "float", "labels": "index", "where": "mask"},
    check=_check,
    check_values=_check_labels,
    shape=lambda logits, labels, *, where: labels.shape,
    cost=lambda logits, labels, *, where: 4 * count(logits.shape),
    proof=f"{__name__}_proof:CROSS_ENTROPY",
)
def cross_entropy(logits: Array, labels: Array, *, where: Array | None = None) -> Array:
    """One loss for each row: ``-log_softmax(logits)[label]``.

    Shapes: logits ``(..., classes)``, labels ``(...)`` -> ``(...)``. ``where`` is a boolean mask
    that broadcasts to the labels. A row where it is False has loss 0 and no gradient, whatever
    its label and logits. Any other label outside the classes raises `IndexError`. Where labels
    cannot be read without a stall, its loss is NaN instead.

    >>> cross_entropy([[0, 1000], [5, 5]], [0, -100], where=[True, False])
    [1000.0, 0.0]
    """
    library = library_of(logits)
    xp = library.xp
    if 0 in labels.shape:
        return xp.sum(logits, axis=-1)
    labels, good = safe_indices(labels[..., None], logits.shape[-1])
    if where is not None:
        logits = xp.where(where[..., None], logits, 0.0)
    shifted, _, sums = exponentials(logits, -1, None)
    losses = xp.where(good, xp.log(sums) - xp.take_along_axis(shifted, labels, axis=-1), math.nan)
    return (losses if where is None else xp.where(where[..., None], losses, 0.0))[..., 0]
