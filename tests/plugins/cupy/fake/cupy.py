"""A stand-in for CuPy with two devices, on NumPy. Put this folder on PYTHONPATH to use it.

As in CuPy, work runs on the current device. Unlike CuPy, it raises for an operand on another
device, and for any read that makes the host wait without asking. A `RawKernel` is compiled by g++
and runs on the CPU.
"""

import ctypes
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

__version__ = "14.0.0"


class _Current(threading.local):
    def __init__(self):
        self.stack = [0]


_current = _Current()


class Device:
    def __init__(self, id=None):
        self.id = _current.stack[-1] if id is None else int(id)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        _current.stack.append(self.id)

    def __exit__(self, *error):
        _current.stack.pop()

    def synchronize(self):
        pass


cuda = SimpleNamespace(
    Device=Device, runtime=SimpleNamespace(getDeviceCount=lambda: 2, is_hip=False)
)


def _values(x):
    if isinstance(x, list | tuple):
        return type(x)(map(_values, x))
    if isinstance(x, np.ndarray):
        raise TypeError("a NumPy array was given to CuPy")
    if isinstance(x, ndarray) and x.device != Device():
        raise ValueError(f"an array on device {x.device.id} was used on device {Device().id}")
    return x.values if isinstance(x, ndarray) else x


def _computed(function):
    def run(*args, **kwargs):
        with np.errstate(all="ignore"):
            result = function(*_values(args), **{k: _values(v) for k, v in kwargs.items()})
        if isinstance(result, list | tuple):
            return type(result)(ndarray(x) if isinstance(x, np.ndarray) else x for x in result)
        return ndarray(result) if isinstance(result, np.ndarray | np.generic) else result

    return run


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values, device=None):
        self.values, self.device = np.asarray(values), Device(device)

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "ndim", "size", "flags"):
            return getattr(self.values, name)
        if name in ("astype", "clip", "copy", "reshape"):
            return lambda *args, **kwargs: _computed(getattr(np.ndarray, name))(
                self, *args, **kwargs
            )
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _computed(getattr(ufunc, method))(*args, **kwargs)

    def __getitem__(self, index):
        return ndarray(self.values[_values(index)], self.device)  # a view needs no device

    def __setitem__(self, index, value):
        _values(self)[_values(index)] = _values(value)

    def __int__(self):
        return int(self.values)

    def __bool__(self):
        raise RuntimeError("a branch on a value stalls the device")

    def get(self):
        return _values(self).copy()


def array(x, dtype=None, copy=True):
    """The one function that takes an array from anywhere."""
    if isinstance(x, ndarray):
        if not copy and x.device == Device() and dtype in (None, x.dtype):
            return x
        x = x.values
    return ndarray(np.array(x, dtype))


def asarray(x, dtype=None):
    return array(x, dtype, copy=False)


def transpose(x, axes=None):
    return ndarray(x.values.transpose(axes), x.device)


class RawKernel:
    def __init__(self, code, name):
        from arraybridge_cupy.source import INTRINSICS

        header = Path(__file__).with_name("gpu.h").read_text()
        program = header + code.replace(INTRINSICS, "") + f"\nLAUNCHER({name})"
        with tempfile.TemporaryDirectory() as folder:
            command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", f"{folder}/kernel.so"]
            subprocess.run(command, input=program, text=True, check=True)
            self.library = ctypes.CDLL(f"{folder}/kernel.so")

    def __call__(self, grid, block, args):
        def convert(x):
            if isinstance(x, np.generic):
                return np.ctypeslib.as_ctypes_type(x.dtype)(x.item())
            return None if x is None else ctypes.c_void_p(_values(x).ctypes.data)

        self.library.launch(*grid, *block, *map(convert, args))


__path__ = []
for _name, _value in {
    "linalg": np.linalg,
    "fft": np.fft,
    "cuda": cuda,
    "cuda.device": cuda,
}.items():
    sys.modules[f"{__name__}.{_name}"] = _value
for _name in set(np.__all__) - set(globals()):
    _value = getattr(np, _name)
    if not _name.startswith("_"):
        _is_function = callable(_value) and not isinstance(_value, type)
        globals()[_name] = _computed(_value) if _is_function else _value
