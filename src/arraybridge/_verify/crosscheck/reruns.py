"""Further runs on one target, which show how far rounding alone can move a function's result."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import cast

import ml_dtypes
import numpy as np

from ..._backends.targets import placement_of
from ..._backends.transfer import from_host, to_host
from ..._base.dtypes import COMPLEXES, FLOATS, HALVES, widest
from ..._base.types import Array
from ..._calls.observers import Call, observe
from ..recordings.capture import Result, map_parts, parts, readable
from .end_result import EndResult
from .findings import sample
from .judged_run import Run
from .user_function import Change, UserFunction

_NOISY_RUNS = 16
_DRAWS = 65521
"""Noise repeats after this many values. It is a prime, so that no two rows get the same."""


def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


class Witness:
    """A run that is repeated to explain its distance from another, which is never repeated.

    The function may insist on its dtypes or values. A rerun that raises gives None.
    """

    def __init__(self, function: UserFunction, run: Run, other: Run) -> None:
        self.function, self.run = function, run
        self.samples: list[list[np.ndarray]] = []
        """For each noisy run so far, a few values from each operation."""
        self._finest = max((widest(FLOATS, r.place.dtypes) for r in (run, other)), key=epsilon)
        # The other's errors count too, since the reference has found them within their bounds.
        self._errors: dict[tuple[str, str], float] = defaultdict(float)
        for step in (*run.row.steps, *other.row.steps):
            if step.error:
                key = step.op, self.coarsest(step.dtype)
                self._errors[key] = max(self._errors[key], step.error)
        # A look-up rounds nothing, so its dtype may be only that of the stored weights.
        seen = {step.dtype for step in run.row.steps if step.rounds}
        seen |= {leaf.values.dtype.name for leaf in run.result.values() if leaf.target}
        self.working = self.coarsest(*(seen & {*FLOATS, *COMPLEXES} or function.floats))
        """The least precise dtype that the function is seen to compute in."""

    def coarsest(self, *dtypes: str) -> str:
        """The least precise of some dtypes and the best that both targets have."""
        return max((self._finest, *dtypes), key=epsilon)

    @cached_property
    def unchanged(self) -> EndResult | None:
        return self._rerun(None)

    @cached_property
    def wider(self) -> EndResult | None:
        """The result in the next higher precision that the target has."""
        single = self.working in HALVES or "float64" not in self.run.place.dtypes
        wide = "float32" if single else "float64"
        if not self.function.floats - {wide, "float64"}:
            return None
        return self._rerun(lambda x, _: x.astype(max(wide, x.dtype.name, key=FLOATS.index)))

    @cached_property
    def narrower(self) -> EndResult | None:
        """The result in half precision, unless the function computes in that already."""
        return None if self.working in HALVES else self._rerun(lambda x, _: x.astype(np.float16))

    def noisy(self) -> Iterator[EndResult]:
        """Results with noise of a rounding's size on the arguments and after each operation."""
        results = (self._noisy(np.random.default_rng(seed)) for seed in range(_NOISY_RUNS))
        return (result for result in results if result is not None)

    def _noisy(self, rng: np.random.Generator) -> EndResult | None:
        samples: list[np.ndarray] = []
        self.samples.append(samples)

        def is_exact(x: np.ndarray) -> bool:
            """An array narrower than the arithmetic is only storage."""
            return x.dtype.kind in "biu" or epsilon(x.dtype.name) > epsilon(self.working)

        def factors(x: np.ndarray, op: str = "") -> np.ndarray:
            dtype = self.coarsest(x.dtype.name)
            # Half precision rounds once per operation; wider types round at every term.
            size = max(epsilon(dtype) * (0.5 if dtype in HALVES else 16), self._errors[op, dtype])
            draws = 1 + size * rng.standard_normal(min(x.size, _DRAWS))
            return np.resize(draws.astype(x.dtype), x.shape)

        def shake(x: np.ndarray, in_layer: bool) -> np.ndarray:
            whole = (sample(x) == np.rint(sample(x))).all()  # they may be positions or flags
            spared = whole or is_exact(x) or (in_layer and self.run.row.steps)
            return x if spared else np.asarray(x * factors(x))

        def disturbed(op: str, x: Array) -> Array:
            if is_exact(host := to_host(x)):
                return x
            noisy: object = x * from_host(factors(host, op), placement_of(x), copy=False)
            return cast(Array, np.asarray(noisy) if isinstance(noisy, np.generic) else noisy)

        def disturb(call: Call, proceed: Callable[[], Result]) -> Result:
            result = map_parts(call.library.backend.finish, proceed())
            # Noise must not get into a trace, which a compiler would keep.
            if not (hosts := readable(parts(result))):
                return result
            samples.append(sample(hosts[0]))
            return map_parts(partial(disturbed, call.op), result)

        with observe(disturb):
            return self._rerun(shake)

    def _rerun(self, change: Change | None) -> EndResult | None:
        try:
            return EndResult(self.function.on(self.run.place, change)[0]())
        except Exception:
            return None
