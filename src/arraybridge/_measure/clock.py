"""Time a call."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

_SHORTEST_SAMPLE = 2e-4


def seconds(run: Callable[[], object], budget: float = 0.03) -> float:
    """The median time of a warm call. Calls too short for the clock are timed in batches."""
    start, calls, spent = perf_counter(), 0, 0.0
    while spent < budget / 3:  # wakes threads and fills caches
        run()
        calls, spent = calls + 1, perf_counter() - start
    batch = range(max(1, int(_SHORTEST_SAMPLE * calls / spent)))
    samples: list[float] = []
    deadline = perf_counter() + budget
    while (start := perf_counter()) < deadline or not samples:
        for _ in batch:
            run()
        samples.append((perf_counter() - start) / len(batch))
    return median(samples)
