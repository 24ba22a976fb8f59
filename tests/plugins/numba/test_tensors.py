"""Which torch tensors the kernels take, and that they leave the rest to torch."""

import os
import signal

import pytest

pytest.importorskip("numba")
torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

import arraybridge as ab  # noqa: E402
from arraybridge_numba._torch import KERNELS  # noqa: E402


def silu(x):
    call = KERNELS["silu"].prepare(x)
    return call if call is NotImplemented else call(x)


@pytest.fixture
def x():
    return torch.randn(300, 400, generator=torch.Generator().manual_seed(0))


def test_views_are_read_where_they_lie(x):
    for view in (x, x.T, x[5:, 7:], x[:, ::2], x[:1].expand(300, 400)):
        torch.testing.assert_close(silu(view), torch.nn.functional.silu(view))
    assert x.untyped_storage().resizable()  # which `Tensor.numpy` would have ended


def test_bfloat16_weights_stay_narrow(x):
    weight = x.bfloat16().T
    assert ab.explain(ab.linear, x[:1], weight) == "linear on torch:cpu: numba"
    expected = (x[:1].double() @ weight.double()).float()
    torch.testing.assert_close(ab.linear(x[:1], weight), expected, rtol=1e-5, atol=1e-4)


def test_gradients_are_left_to_torch(x):
    weight = torch.nn.Parameter(x[0].clone())
    assert KERNELS["rms_norm"].prepare(x, weight, eps=1e-6) is NotImplemented
    with torch.no_grad():
        assert KERNELS["rms_norm"].prepare(x, weight, eps=1e-6) is not NotImplemented
    with forward_ad.dual_level():
        assert silu(forward_ad.make_dual(x, x)) is NotImplemented


def test_tensors_whose_memory_is_not_their_values_are_declined(x):
    lazy_zeros = torch._efficientzerotensor(x.shape)
    for tensor in (x.to("meta"), x.to_sparse(), x._neg_view(), lazy_zeros):
        assert silu(tensor) is NotImplemented
    with FakeTensorMode():
        assert silu(torch.empty(300, 400)) is NotImplemented


def test_a_prepared_call_never_reads_a_tensor_that_has_no_memory(x):
    assert KERNELS["silu"].prepare(x)(torch._efficientzerotensor(x.shape)) is NotImplemented


def test_products_under_autocast_are_left_to_torch(x):
    with torch.autocast("cpu"):
        assert KERNELS["linear"].prepare(x, x.T, None) is NotImplemented
        assert KERNELS["matmul"].prepare(x, x.T) is NotImplemented
        q = x[None]
        settings = {"mask": None, "causal": False, "scale": 1.0}
        assert KERNELS["attention"].prepare(q, q, q, **settings) is NotImplemented
        assert silu(x) is not NotImplemented


def test_a_mask_from_expand_as(x):
    x = x.reshape(3, 4, 100, 100)
    where = (x[:, :1, :, :1] > 0).expand_as(x)
    assert ab.explain(ab.softmax, x, where=where) == "softmax on torch:cpu: numba"
    torch.testing.assert_close(ab.softmax(x, where=where), x.softmax(-1) * where)


@pytest.mark.filterwarnings("ignore")
def test_dynamo_traces_the_refusal(x):
    def declined(t):
        return t + (KERNELS["silu"].prepare(t) is NotImplemented)

    assert torch.equal(torch.compile(declined, backend="eager", fullgraph=True)(x), x + 1)


@pytest.mark.filterwarnings("ignore")
def test_tracers_and_transforms_see_torch_operations(x):
    expected = torch.nn.functional.silu(-x)
    traced = torch.jit.trace(lambda t: ab.silu(t), x)
    torch.testing.assert_close(traced(-x), expected)
    torch.testing.assert_close(torch.vmap(ab.silu)(-x[None])[0], expected)


def test_the_default_device_does_not_move_the_result(x):
    with torch.device("meta"):
        assert ab.silu(x).is_cpu


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_a_forked_child_does_not_wait_for_openmp(x):
    expected = ab.silu(x).numpy()
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os._exit(int((ab.silu(x).numpy() != expected).any()))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
