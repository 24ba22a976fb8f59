"""Put a faulty kernel in the place of one of torch's own."""

import warnings
from contextlib import contextmanager

import torch


@contextmanager
def planted(name, fault, key="CPU"):
    """``fault`` gets the right kernel and then the operator's arguments."""
    kernel = torch.library.get_kernel(f"aten::{name}", key)
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))

    def right(*args, **kwargs):
        return kernel.call_boxed(keys, *args, **kwargs)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):
            library.impl(name, lambda *args, **kwargs: fault(right, *args, **kwargs), key)
        yield


def changed(change, only=None, part=0):
    """A fault that edits one of the right results in NumPy, in one dtype or in all."""

    def fault(right, *args, **kwargs):
        result = right(*args, **kwargs)
        x = result[part] if isinstance(result, tuple) else result
        if x is not None and only in (None, x.dtype) and x.numel():
            values = x.detach().double().numpy().copy()
            x.detach().copy_(torch.as_tensor(change(values)))
        return result

    return fault


def scaled(factor, only=None, part=0):
    return changed(lambda values: values * factor, only, part)
