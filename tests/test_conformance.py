"""The conformance suite on every bundled target, and on array-api-strict with no plugin of ours."""

from types import SimpleNamespace

import array_api_strict
import pytest

import arraybridge as ab
from arraybridge.testing import BackendSuite


class TestPython(BackendSuite):
    target, strict = "python", True


class TestNumpy(BackendSuite):
    target, strict = "numpy", True


class TestTorch(BackendSuite):
    target = "torch:cpu"


class TestJax(BackendSuite):
    target = "jax:cpu"


@pytest.mark.usefixtures("mlx")
class TestMlx(BackendSuite):
    target = "mlx"


class TestDask(BackendSuite):
    target, large = "dask", False  # each block runs the kernels that TestNumpy has checked


def narrowed(function):
    """array-api-strict answers these in int64, and so raises on its own device that has none."""

    def repaired(*arrays, **options):
        default = array_api_strict.asarray(0).device
        result = function(*[x.to_device(default) for x in arrays], **options)
        return array_api_strict.astype(result, array_api_strict.int32).to_device(arrays[0].device)

    return repaired


@pytest.fixture(scope="class")
def strict_backend():
    xp = SimpleNamespace(**vars(array_api_strict))
    for name in ("argmax", "argmin", "argsort", "searchsorted"):
        setattr(xp, name, narrowed(getattr(xp, name)))

    @ab.hookimpl
    def arraybridge_backends():
        backend = ab.Backend(xp, [type(array_api_strict.asarray(0))])
        return [ab.BackendSpec("strict", "array_api_strict", lambda: backend)]

    with ab.use_plugin(SimpleNamespace(arraybridge_backends=arraybridge_backends), "strict"):
        yield


@pytest.mark.usefixtures("strict_backend")
class TestStrictOnAnotherDevice(BackendSuite):
    target, large = "strict:device1", False


@pytest.mark.usefixtures("strict_backend")
class TestStrictWithout64Bits(BackendSuite):
    target, large = "strict:no_x64", False


class OnHardware(BackendSuite):
    @pytest.fixture(autouse=True)
    def _present(self):
        try:
            ab.backend_of(self.target)
        except ab.TargetError as error:
            pytest.skip(str(error))


class TestCuda(OnHardware):
    target = "torch:cuda"


class TestMps(OnHardware):
    target = "torch:mps"


class TestCupy(OnHardware):
    target = "cupy"


class TestJaxGpu(OnHardware):
    target = "jax:gpu"
