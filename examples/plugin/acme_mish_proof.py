"""How `mish` is judged. Only the tools that judge it import this."""

import numpy as np

from arraybridge.testing import Proof, Sample, call

MISH = Proof(
    reference=lambda x: x * np.tanh(np.logaddexp(0, x)),
    cases=[Sample("far from zero", lambda draw, n, w: call(draw(n, w, scale=100)))],
)
