"""The backend, and as much of CUDA and MPS as runs with neither."""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import arraybridge as ab
from arraybridge._cli import main
from arraybridge_torch import products
from plugins.torch.calls import OPERATIONS, normal


@pytest.fixture
def machine(monkeypatch):
    """Two CUDA devices and MPS, whose every use is logged."""
    log = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: "started" in log)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: log.append("started"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: not log.append("driver"))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: int("set_device(1)" in log))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: log.append(str(device)))
    monkeypatch.setattr(torch.mps, "synchronize", lambda: log.append("mps"))
    return log


def test_listing_devices_starts_nothing(machine):
    assert list(ab.backend_of("torch").devices()) == ["cpu", "cuda:0", "cuda:1", "mps"]
    with pytest.raises(ab.TargetError, match="has torch:cpu, torch:cuda:0, torch:cuda:1"):
        ab.synchronize("torch:cuda:2")
    ab.softmax(ab.to([1.0], "torch:cpu"))
    assert machine == []
    ab.synchronize("torch:cuda:1")
    assert machine == ["driver"]


def test_a_short_name_means_the_current_device(machine):
    machine += ["started", "set_device(1)"]
    ab.synchronize("torch:cuda")
    assert machine[-1] == "cuda:1"
    assert [t for t in ab.targets() if "cuda" in t] == ["torch:cuda:0", "torch:cuda:1"]


def test_a_gpu_whose_driver_is_too_old_is_absent(machine, monkeypatch, capsys):
    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert [t for t in ab.targets() if t.startswith("torch")] == ["torch:cpu", "torch:mps"]
    with pytest.raises(ab.TargetError, match=r"'torch:cuda' is not available: .* is too old"):
        ab.to([1.0], "torch:cuda")
    main(["targets"])
    assert "driver on your system is too old" in capsys.readouterr().out
    assert "started" not in machine


def test_the_reason_is_still_given_once_torch_has_warned(machine, monkeypatch):
    def start():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    with pytest.raises(ab.TargetError, match="too old"):
        ab.synchronize("torch:cuda:1")


def test_any_accelerator_is_a_target(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("xpu"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 1)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: waited.append(str(device)))
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 2)
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    assert [t for t in ab.targets() if "xpu" in t] == ["torch:xpu:0", "torch:xpu:1"]
    ab.synchronize("torch:xpu:0")
    ab.synchronize("torch:xpu")
    assert waited == ["xpu:0", "xpu:1"]
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device: waited.append(str(device)) or x)
    ab.to(np.ones(2), "torch:xpu:0")
    assert waited[-1] == "xpu:0"


def test_synchronize_waits_for_the_named_device(machine):
    machine.append("started")
    for target in ("torch:cpu", "torch:cuda:1", "torch:cuda", "torch:mps"):
        ab.synchronize(target)
    assert machine == ["started", "cuda:1", "cuda:0", "mps"]


def test_mps_refuses_double_precision(machine):
    with pytest.raises(TypeError, match=r'torch:mps has no float64.*dtype="float32"'):
        ab.to(np.zeros(2), "torch:mps")
    with pytest.raises(TypeError, match="no complex128"):
        ab.to(torch.zeros(2, dtype=torch.complex128), "torch:mps")


class DeviceLimits(TorchDispatchMode):
    """What fake tensors let through and the real devices do not."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not result.is_cpu:
            assert not (result.is_mps and result.dtype is torch.float64), function
            if function.overloadpacket.__name__ in ("mm", "bmm", "addmm", "mv", "dot"):
                assert result.is_floating_point(), function
        return result


class WithoutDeviceGuards(TorchFunctionMode):
    """Some methods select the device even for a fake tensor, which a CPU build cannot do."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in ("tensor", "asarray") and isinstance(args[0], list):
            dtype = kwargs.get("dtype", torch.bool)
            return torch.empty(np.shape(args[0]), dtype=dtype, device=kwargs["device"])
        if name in ("__getitem__", "__invert__", "contiguous"):
            x = args[0]
            shape = np.empty(x.shape)[args[1]].shape if name == "__getitem__" else x.shape
            return torch.empty(shape, dtype=x.dtype, device=x.device)
        if name == "scaled_dot_product_attention" and args[0].is_mps:  # not in this build
            return args[0] @ args[1].mT @ args[2]
        return function(*args, **kwargs)


@contextlib.contextmanager
def fake_devices():
    with FakeTensorMode(), DeviceLimits(), WithoutDeviceGuards():
        yield


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("device", ["cuda:1", "mps"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_results_stay_on_a_fake_device(name, device, dtype):
    function, *args = OPERATIONS[name]
    shape = function(*args).shape
    with fake_devices():
        kinds = [dtype if x.is_floating_point() else x.dtype for x in args]
        fakes = [
            torch.empty(x.shape, dtype=kind, device=device)
            for x, kind in zip(args, kinds, strict=True)
        ]
        result = function(*fakes)
    assert (ab.target_of(result), result.shape, result.dtype) == (f"torch:{device}", shape, dtype)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_runs_without_values(name):
    function, *args = OPERATIONS[name]
    result = function(*[x.to("meta") for x in args])
    assert (result.is_meta, result.shape) == (True, function(*args).shape)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("shapes", [((2, 3), (3, 4)), ((3,), (5, 3, 4)), ((2, 0), (0, 4))])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint32])
def test_integer_matmul_on_a_fake_device(device, shapes, dtype):
    with fake_devices():
        result = ab.matmul(*[torch.empty(shape, dtype=dtype, device=device) for shape in shapes])
    assert (result.shape, result.dtype) == (np.matmul(*map(np.ones, shapes)).shape, dtype)


def test_integers_become_float32_on_mps():
    with fake_devices():
        assert ab.softmax(torch.empty(3, dtype=torch.int64, device="mps")).dtype is torch.float32


@pytest.mark.parametrize("other", ["cpu", "cuda:0", "meta"])
def test_mixed_devices_are_named(other):
    with (
        FakeTensorMode(),
        pytest.raises(TypeError, match=f"torch:{other} and b is on torch:cuda:1"),
    ):
        ab.matmul(torch.empty(2, 2, device=other), torch.empty(2, 2, device="cuda:1"))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.data(),
    arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=4),
    st.sampled_from(["int8", "uint8", "int16", "int32", "int64"]),
    st.sampled_from([1, 7, 1 << 24]),
)
def test_the_integer_product_for_gpus_wraps_like_numpy(data, shapes, dtype, at_once):
    a, b = [data.draw(arrays.arrays(dtype, shape)) for shape in shapes.input_shapes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_PRODUCTS_AT_ONCE", at_once)
        result = products.integer_matmul(torch.tensor(a), torch.tensor(b))
    np.testing.assert_array_equal(result.numpy(), ab.quiet().run(np.matmul, a, b), strict=True)


def test_the_half_product_for_cuda_has_a_gradient(monkeypatch):
    a, b = normal(3, 4).half(), normal(4, 5).half()
    wide = products._WideProduct.apply(a.to("meta"), b.to("meta"))
    assert (wide.shape, wide.dtype) == ((3, 5), torch.float32)

    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    leaves, upstream = (a.requires_grad_(), b.requires_grad_()), normal(3, 5).half()
    gradients = torch.autograd.grad(products._WideProduct.apply(a, b), leaves, upstream.float())
    assert_close(gradients, torch.autograd.grad(a @ b, leaves, upstream))

    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a @ b)
    leaves = normal(3, 4).requires_grad_(), normal(4, 5).requires_grad_()
    assert torch.autograd.gradgradcheck(products._WideProduct.apply, leaves)


def test_transfers_resolve_gradients_and_lazy_signs():
    z = torch.tensor([1 + 2j], requires_grad=True)
    assert ab.to(z.conj(), "numpy").tolist() == [1 - 2j]
    assert ab.to(z.conj().imag, "numpy").tolist() == [-2]
    half = torch.tensor([1.5, -3], dtype=torch.bfloat16, requires_grad=True)
    assert ab.to(torch._neg_view(half), "numpy").tolist() == [-1.5, 3]


def test_every_bfloat16_survives_the_round_trip():
    bits = torch.arange(-(1 << 15), 1 << 15).to(torch.int16)
    back = ab.to(ab.to(bits.view(torch.bfloat16), "numpy"), "torch:cpu")
    assert torch.equal(back.view(torch.int16), bits)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), "to_dense"),
        (lambda x: x.to_sparse_csr(), "to_dense"),
        (lambda x: torch.nested.nested_tensor([x, x]), "to_padded_tensor"),
        (lambda x: torch.nested.nested_tensor([x, x], layout=torch.jagged), "to_padded_tensor"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "meaning would be lost"),
        (lambda x: x.to(torch.float8_e5m2), "float8_e5m2"),
    ],
)
def test_tensors_of_other_kinds_are_refused(make, message):
    plain = torch.eye(2)
    odd = make(plain)
    for a, b in [(odd, plain), (plain, odd), (odd, odd)]:
        with pytest.raises(TypeError, match=message):
            ab.matmul(a, b)
    with pytest.raises(TypeError, match=message):
        ab.to(odd, "numpy")


def test_only_plain_eager_tensors_are_read_or_written():
    backend, x, seen = ab.backend_of("torch"), torch.ones(2), []

    def note(x):
        seen.append((backend.readable(x), backend.writable(x)))
        return x.sum()

    note(x)
    note(torch.nn.Parameter(x))
    torch.vmap(note)(x)
    torch.func.grad(note)(x)
    with torch.autograd.forward_ad.dual_level():
        note(torch.autograd.forward_ad.make_dual(x, x))
    with FakeTensorMode():
        fake = torch.ones(2)
    note(fake)
    assert seen == [(True, True), (True, False), *[(False, False)] * 4]
