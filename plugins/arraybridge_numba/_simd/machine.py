"""What the kernels need to know about the processor that Numba compiles for."""

import functools
from typing import NamedTuple

from numba.core.registry import cpu_target


class Machine(NamedTuple):
    """A family of processors. Any description gives right results; the true one is fastest."""

    family: str
    vector_bytes: int
    registers: int
    float16: bool  # Without the instructions LLVM calls helpers that Numba may not link.

    def lanes(self, dtype: str) -> int:
        """Return how many float32 or float64 values fill a register."""
        return self.vector_bytes // (8 if dtype == "float64" else 4)


@functools.cache
def host() -> Machine:
    """Describe Numba's target, which ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` can change."""
    triple, _, listed = cpu_target.target_context.codegen().magic_tuple()
    features = set(listed.split(","))
    if not triple.startswith("x86_64"):
        arm = triple.startswith(("aarch64", "arm64"))
        return Machine("arm" if arm else "other", 16, 32, arm)
    if "+avx512bw" in features:
        return Machine("x86", 64, 32, True)
    return Machine("x86", 32 if "+avx2" in features else 16, 16, "+f16c" in features)
