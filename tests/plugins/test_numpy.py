"""NumPy's own kernels, where they depart from the plain formula."""

import numpy as np
import scipy.special

from arraybridge._proofs import judge
from arraybridge_numpy.rows import KERNELS


def test_gelu_from_its_table_is_right_between_the_steps_and_past_the_ends():
    largest = np.finfo(np.float32).max
    x = np.float32([*np.linspace(-16, 7, 400_001), -largest, largest, -1e-30, 1e-30, np.nan])
    result = KERNELS["gelu"].function(x, approximate=False)
    assert judge("gelu", (x,), {"approximate": False}, result, strict=True).reason == ""
    # The bound is absolute there, but the tail should keep its leading digits too.
    tail = x > -12
    exact = x[tail] * scipy.special.ndtr(x[tail].astype(np.float64))
    np.testing.assert_allclose(result[tail], exact, rtol=1e-4)
