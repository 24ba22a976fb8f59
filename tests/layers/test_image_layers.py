"""Conv, BatchNorm and GroupNorm against torch's layers of the same names."""

import numpy as np
import pytest
import torch

import arraybridge as ab

SETTINGS = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}


@pytest.mark.parametrize(
    ("ours", "theirs", "axes"),
    [
        (ab.Conv(4, 6, 3, **SETTINGS), torch.nn.Conv2d(4, 6, 3, **SETTINGS), 2),
        (ab.Conv(4, 4, (4,), bias=False), torch.nn.Conv1d(4, 4, 4, bias=False), 1),
        (ab.Conv(4, 2, [1, 2, 3]), torch.nn.Conv3d(4, 2, (1, 2, 3)), 3),
        (ab.BatchNorm(4, eps=0.1), torch.nn.BatchNorm2d(4, eps=0.1), 2),
        (ab.GroupNorm(2, 4, eps=0.1), torch.nn.GroupNorm(2, 4, eps=0.1), 1),
    ],
)
def test_a_layer_takes_the_state_of_torchs(ours, theirs, axes):
    torch.manual_seed(0)
    state = {n: x.uniform_(0.5, 2) for n, x in theirs.state_dict().items() if x.ndim}
    x = torch.randn(2, 4, *[6] * axes)
    result = ab.fill(ours, state, layout="out_in")(x)
    torch.testing.assert_close(result, theirs.eval()(x))
    for name in ("in_channels", "out_channels", "kernel_size", "num_groups", "eps", *SETTINGS):
        assert getattr(ours, name, None) == getattr(theirs, name, None)


def test_conv_is_drawn_for_the_inputs_of_one_filter():
    layer = ab.Conv(8, 64, 3, 0, groups=2)
    assert 0.99 / 6 < np.abs(layer.weight).max() <= 1 / 6
    assert np.array_equal(ab.Conv(8, 64, 3, 0, groups=2, target="torch:cpu").bias, layer.bias)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ab.BatchNorm(2, dtype="bfloat16"),
        lambda: ab.to(ab.BatchNorm(2), "numpy", dtype="bfloat16"),
    ],
)
def test_statistics_are_neither_narrowed_nor_trained(make):
    layer = make()
    assert [*layer.parameters(trainable=True)] == ["weight", "bias"]
    layer.running_mean[:] = 256.5  # bfloat16 would round it to 256
    y = layer(np.full((1, 2), 256, layer.weight.dtype))
    assert (y.dtype.name, y.tolist()) == ("bfloat16", [[-0.5, -0.5]])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ab.Conv(3, 4, 3, groups=2), ab.ShapeError, "groups=2 does not divide 3"),
        (lambda: ab.Conv(4, 3, 3, groups=2), ab.ShapeError, "groups=2 does not divide 3"),
        (lambda: ab.Conv(3, 4, (3,), stride=(1, 1)), ab.ShapeError, r"\(4, 3, 3\), so stride"),
        (lambda: ab.Conv(3, 4, 0), ab.ShapeError, "sizes of at least 1"),
        (lambda: ab.Conv(3, 4, 2.5), TypeError, "must be an integer, not 2.5"),
        (lambda: ab.Conv.from_weights(np.ones((4, 3))), ab.ShapeError, r"shape \(4, 3\)"),
        (lambda: ab.Conv.from_weights(np.ones((4, 3, 1)), [1]), ab.ShapeError, "bias has shape"),
        (lambda: ab.GroupNorm(0, 4), ab.ShapeError, "groups=0 does not divide 4"),
    ],
)
def test_a_layer_that_could_never_run_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
