"""An operation of the plugin's own, which runs on every target, and its kernel for acme."""

import math

import arraybridge as ab


@ab.operation(cost=lambda x: 5 * math.prod(x.shape), proof="acme_mish_proof:MISH")
def mish(x):
    """``x * tanh(log(1 + exp(x)))``."""
    xp = ab.namespace(x)
    return x * xp.tanh(xp.log1p(xp.exp(xp.clip(x, max=30.0))))  # past 30 the factor is 1


def mish_kernel(x):
    import acme

    if x.dtype not in (acme.float32, acme.float64):
        return NotImplemented

    def with_one_exp():
        power = acme.exp(acme.minimum(x, 30))
        growth = power * (power + 2)
        return x * (growth / (growth + 2))

    return ab.quiet().run(with_one_exp)
