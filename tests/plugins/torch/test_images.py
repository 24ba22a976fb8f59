"""The guards around torch's convolution, pooling and norms of images."""

import math
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode

import arraybridge as ab
from arraybridge._proofs import judge
from arraybridge_torch import images, norms
from plugins.torch.calls import Unreadable, normal, on_device

PLAIN = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}


class Convolutions(TorchFunctionMode):
    """Notes for each convolution whether it may use TF32, or None if torch's switch decides."""

    def __init__(self):
        self.allowed = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("conv2d", "_convolution"):
            self.allowed.append((kwargs or {}).get("allow_tf32"))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("convolutions", "products", "training", "allowed"),
    [
        ("tf32", "none", False, [False]),
        ("tf32", "ieee", True, []),
        ("ieee", "ieee", True, [None]),
        ("tf32", "tf32", True, [None]),
    ],
)
def test_cudnn_gets_no_tf32_unasked(convolutions, products, training, allowed, request):
    switches = {torch.backends.cudnn.conv: convolutions, torch.backends.cuda.matmul: products}
    for owner, value in switches.items():
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = value
    x, weight = normal(1, 2, 4, 4).float(), normal(3, 2, 3, 3).float().requires_grad_(training)
    with on_device("cuda"), Convolutions() as seen:
        result = images.conv(x, weight, None, **PLAIN)
    assert seen.allowed == allowed
    torch.testing.assert_close(result, torch.conv2d(x, weight, padding=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_nan_weight_spoils_its_whole_channel_and_no_other(dtype):
    x, weight = normal(2, 16, 9, 9).to(dtype), torch.full((16, 16, 3, 3), 600.0, dtype=dtype)
    weight[0, 0, 0, 0] = math.nan
    result = images.conv(x / 100, weight, None, **PLAIN)
    assert result[:, 0].isnan().all()
    assert result[:, 1:].isfinite().all()


@pytest.mark.parametrize("mean", [0, 4e4])
@pytest.mark.parametrize("scale", [0, 1, 1e25])
@pytest.mark.parametrize("mode", [torch.no_grad, Unreadable])
def test_group_norm_with_channels_last(mean, scale, mode):
    x = (normal(2, 4, 33, 33) * scale + mean).float().to(memory_format=torch.channels_last)
    weight = normal(4).float()
    with mode():
        result = norms.group_norm(x, 2, weight, None, eps=1e-5)
    assert judge("group_norm", (x.numpy(), 2, weight.numpy()), {}, result.numpy()).reason == ""
    assert result.isfinite().all()


def test_one_graph_serves_images_of_any_size():
    conv, norm = ab.Conv(2, 4, 3, 0, padding=1, target="torch"), ab.BatchNorm(4, target="torch")

    def model(x):
        return ab.group_norm(ab.max_pool(ab.relu(norm(conv(x))), 3, stride=2, padding=1), 2)

    torch.compiler.reset()
    fast = torch.compile(model, backend="eager", fullgraph=True, dynamic=True)
    first, second = normal(6, 2, 9, 11).float(), normal(5, 2, 13, 7).float()
    torch.testing.assert_close(fast(first), model(first))
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(fast(second), model(second))
