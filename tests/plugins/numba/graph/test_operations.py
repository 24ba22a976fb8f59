"""Every operation that has a kernel joins a launch, in any layout, and gives its eager answer."""

import os

import numpy as np
import pytest

pytest.importorskip("numba")

import arraybridge as ab
from arraybridge._calls.operation import operations
from arraybridge_numba import _numpy
from arraybridge_numba._kernels import ENTRIES
from arraybridge_numba._prepare import prepare
from plugins.numba.test_differential import Draw

CASES = int(os.environ.get("ARRAYBRIDGE_FUZZ_CASES", "2"))


@pytest.mark.parametrize("op", ENTRIES)
def test_a_launch_gives_the_bits_of_the_kernel_alone(op):
    judged = 0
    for seed in range(40 * CASES):
        args, kwargs = getattr(Draw([seed, *op.encode()]), op)()
        operands = operations[op].split(*args, **kwargs)[0]
        fast = ab.compile(operations[op])
        told = ab.explain(fast, *args, **kwargs)
        if "compiled on" in told and (alone := prepare(_numpy.library, op, *args, **kwargs)):
            assert "left to the library" not in told
            got, expected = (np.array(x, float) for x in (fast(*args, **kwargs), alone(*operands)))
            np.testing.assert_array_equal(got, expected, f"seed {seed}")
            if (judged := judged + 1) == CASES:
                break
    assert judged == CASES
