"""Costs that belong to the process: the import, the first call, and what a call allocates."""

import tracemalloc

from arraybridge.testing.speed import prepared


class Startup:
    repeat = 3
    warmup_time = 0

    def timeraw_import(self) -> tuple[str, str]:
        return "import arraybridge", "import numpy"

    def timeraw_first_call(self) -> tuple[str, str]:
        return "arraybridge.softmax(numpy.ones(4))", "import numpy, arraybridge"


class Allocation:
    """The peak of a large call on NumPy arrays. A count of bytes has no noise."""

    params = ("softmax", "layer_norm", "rms_norm", "gelu", "silu", "rope", "linear", "attention")
    param_names = ("operation",)
    unit = "bytes"
    timeout = 300  # the first call compiles its kernel

    def track_peak(self, operation: str) -> int:
        call = prepared(f"time_{operation}", "numpy", "large")
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
