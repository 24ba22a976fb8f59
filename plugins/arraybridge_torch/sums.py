"""How long a sum torch's fused CPU kernels can be trusted with.

They add a row's terms one after another into each lane of a vector. With ``n`` terms and ``L``
lanes that can lose ``n / L`` roundings, where the error bounds allow ``8 * sqrt(n)``.
``torch.sum`` adds in a cascade, and has no such limit.
"""

import torch

_VECTOR_BYTES = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)

LONGEST_IN_LANES = {
    dtype: 64 * (_VECTOR_BYTES // max(dtype.itemsize, 4)) ** 2
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}
LONGEST_IN_ONE_LANE = 112
