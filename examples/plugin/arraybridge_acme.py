"""An arraybridge plugin: the backend "acme", with two kernels and an operation of its own."""

import arraybridge as ab


@ab.hookimpl
def arraybridge_backends():
    return [ab.BackendSpec(name="acme", package="acme", load=load_backend)]


def load_backend():
    import acme  # only now, so that installing the plugin slows no other program

    return ab.Backend(namespace=acme, array_types=[acme.Array])


@ab.hookimpl
def arraybridge_operations():
    from acme_mish import mish

    return [mish]


@ab.hookimpl
def arraybridge_kernels(backend):
    from acme_mish import mish_kernel

    return {"silu": silu, "mish": mish_kernel} if backend == "acme" else {}


def silu(x):
    import acme

    if x.dtype not in (acme.float32, acme.float64):
        return NotImplemented  # the portable body takes half precision
    return ab.quiet().run(lambda: x / (1 + acme.exp(-x)))
