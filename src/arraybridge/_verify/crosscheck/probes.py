"""Further runs that show how far rounding alone can move a function's result."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..._backends.targets import placement_of
from ..._backends.transfer import from_host
from ..._base.dtypes import COMPLEXES, FLOATS, HALVES, widest
from ..._base.types import Array
from ..._calls.operation import Call, observe
from .capture import read
from .program import Change, Program
from .results import Result, flatten
from .run import Run
from .steps import sample

_NOISY_RUNS = 16
_DRAWS = 65521
"""Noise repeats after this many values. It is a prime, so that no two rows get the same."""


class Probe(NamedTuple):
    of: Run
    result: Result
    samples: list[np.ndarray] | None
    """From each operation of a noisy run. None for a run in higher precision."""


def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


class Prober:
    """Makes the probes that may explain the drift between two runs."""

    def __init__(self, program: Program, base: Run, other: Run) -> None:
        self.program, self.base, self.other = program, base, other
        runs = (base, other)
        self._finest = max((widest(FLOATS, run.place.dtypes) for run in runs), key=epsilon)
        self._errors: dict[str, float] = defaultdict(float)
        seen = {x.values.dtype.name for run in runs for x in run.result.values() if x.target}
        for step in (*base.row.steps, *other.row.steps):
            self._errors[step.op] = max(self._errors[step.op], step.error)
            # A look-up computes nothing, so its dtype may be only that of the stored weights.
            seen |= {step.dtype} if step.op != "embedding" else set()
        self.working = self.coarsest(*(seen & {*FLOATS, *COMPLEXES} or program.floats))
        """The least precise dtype that the function is seen to compute in."""

    def coarsest(self, *dtypes: str) -> str:
        """The least precise of some dtypes and the best that both targets have."""
        return max((self._finest, *dtypes), key=epsilon)

    def __iter__(self) -> Iterator[Probe]:
        """Noisy runs on the baseline, then each target in higher precision. Some may not run."""
        for seed in range(_NOISY_RUNS):
            yield from self._noisy(np.random.default_rng(seed))
        wide = "float32" if self.working in HALVES else "float64"

        def widen(x: np.ndarray, in_layer: bool) -> np.ndarray:
            return x.astype(max(wide, x.dtype.name, key=FLOATS.index))

        for run in self.base, self.other:
            if wide in run.place.dtypes and self.program.floats - {wide, "float64"}:
                yield from self._attempt(run, widen, None)
            elif self.program.floats & {*HALVES}:
                yield from self._attempt(run, _at_least_float32, None)

    def _noisy(self, rng: np.random.Generator) -> Iterator[Probe]:
        def factors(x: np.ndarray, error: float = 0.0) -> np.ndarray:
            dtype = self.coarsest(x.dtype.name)
            # Half precision rounds once per operation; wider types round at every term.
            size = max(epsilon(dtype) * (0.5 if dtype in HALVES else 16), error)
            draws = 1 + size * rng.standard_normal(min(x.size, _DRAWS))
            return np.resize(draws.astype(x.dtype), x.shape)

        def shake(x: np.ndarray, in_layer: bool) -> np.ndarray:
            few = sample(x)
            # Whole numbers may be positions or flags, and narrow arrays are only storage.
            exact = (few == np.rint(few)).all() or epsilon(x.dtype.name) > epsilon(self.working)
            return x if exact or (in_layer and self._errors) else np.asarray(x * factors(x))

        samples: list[np.ndarray] = []

        def disturb(call: Call, proceed: Callable[[], Array]) -> Array:
            result = call.library.backend.finish(proceed())
            # Noise must not get into a trace, which a compiler would keep.
            if (host := read(result)) is None:
                return result
            samples.append(sample(host))
            if host.dtype.kind in "biu" or epsilon(host.dtype.name) > epsilon(self.working):
                return result
            noise = factors(host, self._errors.get(call.op, 0.0))
            noisy = result * from_host(noise, placement_of(result), copy=False)
            return np.asarray(noisy) if isinstance(noisy, np.generic) else noisy

        with observe(disturb):
            probes = list(self._attempt(self.base, shake, samples))
        yield from probes

    def _attempt(
        self, run: Run, change: Change, samples: list[np.ndarray] | None
    ) -> Iterator[Probe]:
        try:
            with np.errstate(all="ignore"):
                result = flatten(self.program.on(run.place, change).call())
        except Exception:  # the function may insist on its dtypes; this probe then shows nothing
            return
        yield Probe(run, result, samples)


def _at_least_float32(x: np.ndarray, in_layer: bool) -> np.ndarray:
    return x.astype(np.float32) if x.dtype.name in HALVES else x
