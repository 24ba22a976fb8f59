"""A target, as a case sees it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._backends.kernel import Kernel
from ..._backends.registry import LIST_BACKEND, is_array
from ..._backends.targets import resolve, target_of
from ..._base.dtypes import FLOATS, widest
from ..._base.types import Array
from ..._layers.to import to
from ..._proofs.arguments import Arguments
from ..._proofs.verdict import Host
from ..._trace.gradients import differentiates, value_and_grad
from .close import assert_close

Gradient = Callable[[Callable[[Any], Any], Any], Array]
"""Gets a function with a scalar result and an array, and gives the gradient there."""

_UNRELATED = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)


class Skip(NotImplementedError):
    """A case does not apply to a target. asv takes its base class for a skip too."""


def _gradient(function: Callable[[Any], Any], x: Any) -> Array:
    return value_and_grad(function)(x)[1][""]


class Target:
    """A target that is present, with the steps that cases share."""

    def __init__(self, target: str, gradient: Gradient | None = None) -> None:
        place = resolve(target)
        self.name, self.library = place.target, place.library
        self.gradient = gradient or (_gradient if differentiates(place.library.backend) else None)
        self.backend, self.xp, self.dtypes = place.library.backend, place.library.xp, place.dtypes
        self.slow = place.library.name == LIST_BACKEND
        self.widest = widest(FLOATS, self.dtypes)

    def need(self, *dtypes: str) -> None:
        for dtype in dtypes:
            if dtype not in self.dtypes:
                raise Skip(f"the target has no {dtype}")

    def put(self, values: object, dtype: str | None = None) -> Array:
        """A copy on the target. Lists become float32 unless ``dtype`` says otherwise."""
        host = np.array(values, dtype or getattr(values, "dtype", "float32"))
        self.need(host.dtype.name)
        return to(host, self.name)

    def get(self, x: Any) -> Host:
        """A result on the host, once it is known to be an array on this target."""
        require(is_array(x), f"the result is a {type(x).__name__}, not an array")
        require(target_of(x) == self.name, f"the result is on {target_of(x)}")
        return self.backend.to_numpy(x)

    def put_all(self, host: Arguments) -> Arguments:
        return host.map(lambda _, x: self.put(x))

    def get_all(self, result: object) -> Host | tuple[Host, ...]:
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)

    def waiting(self, run: Callable[[], Any]) -> Callable[[], Any]:
        """A function that makes a call, and waits until its result is computed."""
        finish = self.backend.finish
        return lambda: tuple(map(finish, x)) if isinstance(x := run(), tuple) else finish(x)

    def kernels(self, op: str) -> list[Kernel]:
        """The kernels that are meant to run here."""
        return [kernel for kernel in self.library.kernels.get(op, ()) if kernel.serves(self.name)]

    def same(
        self, x: Any, values: object, dtype: str | None = None, rtol: float | None = 0
    ) -> None:
        """Check a result's place, shape, dtype and values: exactly, unless ``rtol`` is given."""
        __tracebackhide__ = True
        expected = np.array(values, dtype or getattr(values, "dtype", "float32"))
        assert_close(self.get(x), expected, rtol=rtol, atol=0 if rtol == 0 else None)

    def close(self, x: Any, values: object, dtype: str | None = None) -> None:
        __tracebackhide__ = True
        self.same(x, values, dtype, rtol=None)


def require(condition: object, complaint: str) -> None:
    """An assertion that ``python -O`` keeps."""
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(complaint)


@contextmanager
def raises(kind: type[Exception] | tuple[type[Exception], ...], *words: str) -> Iterator[None]:
    """The block must raise ``kind``, with all of ``words`` in the message."""
    __tracebackhide__ = True
    try:
        yield
    except Skip:
        raise
    except kind as error:
        missing = [word for word in words if word not in str(error)]
        require(not missing, f"the message {str(error)!r} does not mention {missing}")
    else:
        raise AssertionError(f"no {getattr(kind, '__name__', 'error')} was raised")


@contextmanager
def silence() -> Iterator[None]:
    """The block must let no warning escape, and leave NumPy's error handling as it was."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        yield
        require(set(np.geterr().values()) == {"warn"}, "numpy.seterr was changed")
    for warning in caught:
        escaped = f"a {warning.category.__name__} escaped: {warning.message}"
        require(issubclass(warning.category, _UNRELATED), escaped)
