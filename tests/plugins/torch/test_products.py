"""Long sums, and autocast."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import arraybridge as ab
from arraybridge_torch import products
from plugins.torch.calls import OPERATIONS, normal, on_device


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(("inner", "a", "b"), [(32767, 1.1, 1.1), (4096, 0.1, 1.0)])
def test_a_long_sum_of_equal_terms(inner, a, b, tracked):
    x, weight = torch.full((1, inner), a, requires_grad=tracked), torch.full((inner, 1), b)
    for result in (ab.matmul(x, weight), ab.linear(x, weight, torch.zeros(1))):
        assert result.item() == pytest.approx(inner * a * b, rel=1e-5)


SHAPES = [
    ((), ()), ((), (3,)), ((2,), ()), ((1,), (3,)), ((2, 3), (4,)), ((20, 1), (17,)),
    ((2, 1, 3), (5, 2)), ((), (5, 2)), ((2, 3), ()),
]  # fmt: skip


def operands(rows, columns, inner):
    return normal(*rows, inner), normal(*columns[:-1], inner, *columns[-1:])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("inner", [1024, 2048, 4096, 12288, 32767])
def test_equal_terms_of_any_value_stay_in_bounds(inner, transposed):
    x = torch.linspace(0.5, 1.5, 15)[:, None, None].repeat(1, 1, inner)
    weight = torch.ones(8, inner).T if transposed else torch.ones(inner, 8)
    allowed = (7 + 0.75 * inner**0.5 + min(8 * inner**0.5, 1000 + inner**0.5)) * 2**-24
    for row in x:
        exact = row.double() @ weight.double()
        assert_close(products.product(row, weight).double(), exact, rtol=allowed, atol=0)


@pytest.mark.parametrize("inner", [1025, 2048, 5000])
@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_sums_in_parts_have_torchs_values_and_gradients(rows, columns, inner):
    leaves = [x.requires_grad_() for x in operands(rows, columns, inner)]
    result, expected = ab.matmul(*leaves), torch.matmul(*leaves)
    assert_close(result, expected)
    assert_close(*[torch.autograd.grad(y.sin().sum(), leaves) for y in (result, expected)])


class InnerSizes(TorchDispatchMode):
    longest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket.__name__ in ("mm", "bmm", "addmm", "mv", "dot"):
            self.longest = max(self.longest, args[-2].shape[-1])
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("rows", "columns", "inner"),
    [*[(*shapes, 32769) for shapes in SHAPES], ((2,), (40_000,), 3), ((200, 200), (2,), 3)],
)
def test_mps_gets_no_long_sum_forward_or_backward(rows, columns, inner):
    leaves = [x.requires_grad_() for x in operands(rows, columns, inner)]
    with on_device("mps"), InnerSizes() as sizes:
        result = ab.matmul(*leaves)
        gradients = torch.autograd.grad(result.sum(), leaves)
    assert 0 < sizes.longest <= 32768
    assert_close(result, expected := torch.matmul(*leaves))
    assert_close(gradients, torch.autograd.grad(expected.sum(), leaves))


@pytest.mark.parametrize("bits", [4, 8])
def test_mps_gets_no_long_quantized_sum(bits):
    layer = ab.quantize(ab.Linear(33_000, 2, 0, target="torch:cpu"), bits)
    args = normal(3, 33_000), layer.codes, layer.scales, normal(2)
    with on_device("mps"), InnerSizes() as sizes:
        result = products.quantized_linear(*args)
    assert 0 < sizes.longest <= 32768
    assert_close(result, ab.quantized_linear(*args))


NARROWED = ("conv", "matmul", "linear", "quantized_linear", "expert_linear", "attention", "KVCache")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", OPERATIONS)
def test_autocast_narrows_products_and_attention_alone(name, dtype):
    function, *args = OPERATIONS[name]
    args = [x.to(dtype) if x.is_floating_point() else x for x in args]
    before = function(*args)
    with torch.autocast("cpu", torch.bfloat16):
        result = function(*args)
        assert torch.is_autocast_enabled("cpu")
    if name.startswith(NARROWED) and dtype is not torch.float64:
        assert result.dtype is torch.bfloat16
        assert (result - before).abs().max() < before.abs().max() / 50
    else:
        assert_close(result, before)
    assert torch.equal(function(*args), before)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("compiler", [None, "aot_eager"])
def test_autocast_gives_what_torchs_own_calls_give(compiler, tracked):
    def ours(x, weight, bias):
        return ab.linear(x, weight, bias), ab.matmul(x, weight), ab.attention(x, x, x, causal=True)

    def theirs(x, weight, bias):
        mixed = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return functional.linear(x, weight.T, bias), x @ weight, mixed

    shapes = (1, 2, 64, 128), (128, 512), (512,)
    args = [normal(*shape).float().requires_grad_(tracked) for shape in shapes]
    ours(*args)  # a known call must not keep its float32 kernel
    torch.compiler.reset()
    function = torch.compile(ours, fullgraph=True, backend=compiler) if compiler else ours
    with torch.autocast("cpu", torch.bfloat16):
        results, expected = function(*args), theirs(*args)
    assert_close(results, expected)
    if tracked:
        found, wanted = [
            torch.autograd.grad(sum(y.sum() for y in ys), args) for ys in (results, expected)
        ]
        for a, b in zip(found, wanted, strict=True):
            assert a.dtype is torch.float32
            assert (a - b).abs().max() < b.abs().max() / 50
