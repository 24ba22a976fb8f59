"""A call's key tells apart all that a prepared kernel may rely on."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import arraybridge as ab
from plugins.torch.calls import Unreadable, on_device

key = ab.backend_of("torch").call_key


def test_only_values_are_left_out():
    x, z = torch.ones(2, 2), torch.ones(2, 2, dtype=torch.complex64)
    tracked = x.clone().requires_grad_()
    others = [None, x, x[:1], x.T, x.double(), tracked, torch._neg_view(x), z, z.conj()]
    keys = [key((x, other)) for other in others]
    with torch.no_grad():
        assert key((x, tracked)) == key((x, x))
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cpu", dtype):
            keys.append(key((x, x)))
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert key((x, tracked)) == key((x * 2, torch.nn.Parameter(x * 3)))


def test_autocast_for_another_device_is_not_the_cpus():
    x = torch.ones(2)
    torch.set_autocast_enabled("cuda", True)
    try:
        assert ab.matmul(x, x).dtype is torch.float32
        with torch.autocast("cpu"):
            assert ab.matmul(x, x).dtype is torch.bfloat16
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_a_gpu_has_keys_too():
    with on_device("cuda"):
        assert key((torch.ones(2),)) is not None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_tensors_and_modes_have_no_key():
    x, keys = torch.ones(2, 2), []

    def note(y):
        keys.append(key((x, y)))
        return x.sum()

    with FakeTensorMode():
        fake = torch.ones(2)
    nested = torch.nested.nested_tensor([x, x])
    for y in (x.to_sparse(), x.to_sparse_csr(), nested, torch._efficientzerotensor(2), fake, [1]):
        note(y)
    torch.vmap(note)(x)
    torch.func.grad(note)(x)
    torch.compile(note, backend="eager", fullgraph=True)(x)
    for mode in (Unreadable, forward_ad.dual_level):
        with mode():
            note(x)
    assert keys == [None] * 11
