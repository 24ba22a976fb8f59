"""Differentiate a loss by a model's arrays, with the means of their own library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._backends.backend import Backend
from .._backends.library import Library
from .._backends.registry import find_library, library_of
from .._backends.targets import survey
from .._base.blank import Blank
from .._base.dtypes import FLOATS
from .._base.types import Array
from .._calls.shapes import ShapeError, tidy
from .._layers.tree import inventory, map_arrays, refuse_unreachable, trainable_arrays
from .graph import NotReplayable
from .stand_in import active

Only = Callable[[str], object] | None
Gradients = tuple[Array, dict[str, Array]]


def value_and_grad(function: Callable[..., Any], *, only: Only = None) -> Callable[..., Gradients]:
    """Turn ``function(model, ...)``, which gives a scalar loss, into one that gives gradients too.

    They are a dict, named and shaped as ``model.parameters(trainable=True)``. ``only`` gets each of
    those names, and says whether to train it. ``model`` may also be a dict or a list of layers or
    arrays. A tied weight gets the sum over its uses, and one that is not used gets zeros.
    """
    if not callable(function):
        raise TypeError(f"value_and_grad: expected a function, not {type(function).__name__}")
    if not (only is None or callable(only)):
        raise TypeError(
            f"value_and_grad: only must be a function of a dotted name, not {type(only).__name__}"
        )
    # Unlike a closure of ours, a partial shows `compile` all that it holds.
    return partial(_differentiate, function, only)


def differentiates(backend: Backend) -> bool:
    return type(backend).value_and_grad is not Backend.value_and_grad


def _differentiate(
    function: Callable[..., Any], only: Only, model: Any, /, *args: Any, **kwargs: Any
) -> Gradients:
    chosen = _chosen(model, only)
    library = _library(chosen)
    compiler_reads = library.backend.tracing()
    if library.record or (not compiler_reads and active.get()):
        raise NotReplayable  # a graph has no backward pass
    if not differentiates(library.backend):
        able = [place.target for place in survey()[0] if differentiates(place.library.backend)]
        advice = f"move the model with arraybridge.to to {' or '.join(able)}"
        raise TypeError(
            f"value_and_grad: {library.name} has no gradients; "
            + (advice if able else "install an array library that has, since no target here does")
        )
    if not compiler_reads:
        refuse_unreachable("value_and_grad", model)

    def loss(arrays: Sequence[Array]) -> Array:
        given = dict(zip(chosen, arrays, strict=True))
        return _checked(function(map_arrays(model, given.get), *args, **kwargs), library)

    value, gradients = library.backend.value_and_grad(loss, list(chosen.values()))
    return value, dict(zip(chosen, gradients, strict=True))


def _chosen(model: object, only: Only) -> dict[str, Array]:
    if not (trainable := trainable_arrays(model)):
        refuse_unreachable("value_and_grad", model)
        raise ValueError(
            f"value_and_grad: the first argument, a {type(model).__name__}, holds nothing to "
            "train; state, quantized weights, integers and Python's numbers have no gradient"
        )
    if chosen := {name: x for name, x in trainable.items() if only is None or only(name)}:
        return chosen
    names = [*trainable] if len(trainable) <= 8 else [*[*trainable][:8], "..."]
    ties = inventory(model).ties.items()
    tied = [f"; {name} goes by the name {tie.source}" for name, tie in ties if only and only(name)]
    raise ValueError(
        f"value_and_grad: only selects nothing of the {len(trainable)} trainable parameters, "
        f"which are {', '.join(names)}{''.join(tied[:1])}"
    )


def _library(arrays: dict[str, Array]) -> Library:
    for name, x in arrays.items():
        if isinstance(x, Blank):
            raise TypeError(f"value_and_grad: {name} {Blank.ADVICE}")
    (first, library), *others = [(name, library_of(x)) for name, x in arrays.items()]
    for name, other in others:
        if other.name != library.name:
            raise TypeError(
                f"value_and_grad: {first} is on {library.name} and {name} on {other.name}; "
                "move the model with arraybridge.to"
            )
    return library


def _checked(loss: Any, library: Library) -> Array:
    if (home := find_library(loss)) is None or home.name != library.name:
        raise TypeError(
            f"value_and_grad: the function must return its loss alone, as an array on "
            f"{library.name}, not a {type(loss).__name__}"
        )
    if len(loss.shape):
        raise ShapeError(
            f"value_and_grad: the loss has shape {tidy(loss.shape)}, but must be a scalar; "
            "take its mean or its sum"
        )
    if (dtype := library.dtype_name(loss.dtype)) not in FLOATS:
        raise TypeError(f"value_and_grad: the loss must be real and floating, not {dtype}")
    return loss
