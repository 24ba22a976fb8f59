"""An operation of the plugin's own. It runs on every target, with or without a kernel."""

import math

import arraybridge as ab


@ab.operation(cost=lambda x: 5 * math.prod(x.shape), proof="acme_mish_proof:MISH")
def mish(x):
    """``x * tanh(log(1 + exp(x)))``."""
    xp = ab.namespace(x)
    return x * xp.tanh(xp.log1p(xp.exp(xp.clip(x, max=30.0))))  # past 30 the factor is 1
