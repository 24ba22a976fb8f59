"""value_and_grad, against formulas and against differences of the same loss on NumPy."""

import numpy as np
import pytest

import arraybridge as ab

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

IDS = np.array([[1, 2, 4]])


@pytest.fixture(params=["torch:cpu", "jax:cpu"])
def target(request):
    return request.param


class Model(ab.Module):
    __state__ = ("shift",)

    def __init__(self):
        rng = np.random.default_rng(0)
        self.embed = ab.Embedding(5, 4, rng)
        self.mix = ab.Linear(4, 4, rng)
        self.twice = [self.mix]
        self.head = ab.Linear.from_weights(self.embed.weight, layout="out_in")
        self.unused = np.ones(2, np.float32)
        self.shift, self.order = np.full(4, 0.5, np.float32), np.arange(3, dtype=np.int32)

    def __call__(self, ids):
        return self.head(self.twice[0](ab.silu(self.mix(self.embed(ids) + self.shift))))


def loss(model, ids, *, weight=1.0):
    return weight * ab.namespace(ids).mean(ab.cross_entropy(model(ids), ids))


def step(model, ids):
    (value, grads), old = ab.value_and_grad(loss)(model, ids), model.parameters()
    new = {name: old[name] - 0.5 * grad for name, grad in grads.items()}
    return value, ab.fill(model, new, layout="in_out", partial=True)


def differences(model, name):
    model = ab.to(model, "numpy", dtype="float64")
    x, slopes = model.parameters()[name], []
    for step in 1e-6 * np.eye(x.size).reshape(-1, *x.shape):
        ends = [ab.fill(model, {name: x + s}, layout="in_out", partial=True) for s in (step, -step)]
        slopes.append((loss(ends[0], IDS) - loss(ends[1], IDS)) / 2e-6)
    return np.reshape(slopes, x.shape)


def close(got, expected, atol=2e-6):
    np.testing.assert_allclose(ab.to(got, "numpy", dtype="float64"), expected, atol=atol, rtol=1e-5)


def cube(arrays):
    return ab.namespace(arrays[0]).sum(arrays[0] ** 3)


def test_ties_add_up_and_state_is_left_out(target):
    value, grads = ab.value_and_grad(loss)(*ab.to((Model(), IDS), target), weight=2.0)
    assert list(grads) == ["embed.weight", "mix.weight", "mix.bias", "unused"]
    close(value, 2 * loss(Model(), IDS))
    for name, grad in grads.items():
        close(grad, 2 * differences(Model(), name))


def test_only_chooses_and_quantized_weights_are_not_trained(target):
    model = ab.quantize(Model())
    chosen = ab.value_and_grad(loss, only=lambda name: name.startswith("mix"))
    _, grads = chosen(*ab.to((model, IDS), target))
    assert list(grads) == ["mix.bias"]
    close(grads["mix.bias"], differences(model, "mix.bias"))


def test_a_tie_holds_across_a_dict_of_layers(target):
    def through(layers, ids):
        return ab.namespace(ids).sum(layers["out"][0](layers["in"](ids)))

    model, ids = ab.to((Model(), IDS), target)
    _, grads = ab.value_and_grad(through)({"in": model.embed, "out": [model.head]}, ids)
    table = Model().embed.weight
    expected = np.tile(table[IDS[0]].sum(0), (5, 1))
    expected[IDS[0]] += table.sum(0)
    assert list(grads) == ["in.weight"]
    close(grads["in.weight"], expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradients_have_their_parameters_dtype(target, dtype):
    arrays = ab.to([np.float32([1, -2]), np.ones(1)], target, dtype=dtype)
    _, grads = ab.value_and_grad(cube)(arrays)
    assert grads["0"].dtype == grads["1"].dtype == arrays[0].dtype
    close(ab.to(grads["0"], target, dtype="float32"), [3, 12])


def test_a_complex_gradient_points_uphill(target):
    xp = ab.backend_of(target).namespace
    z = ab.to({"z": np.complex64([3 + 4j])}, target)
    _, grads = ab.value_and_grad(lambda m: xp.sum(xp.abs(m["z"])))(z)
    np.testing.assert_allclose(ab.to(grads["z"], "numpy"), [0.6 + 0.8j], rtol=1e-6)


def test_a_constant_loss_has_zero_gradients(target):
    x, constant = ab.to((np.ones(2, np.float32), np.array(3, np.float32)), target)
    value, grads = ab.value_and_grad(lambda _: constant)([x])
    close(value, 3)
    close(grads["0"], [0, 0])


@pytest.mark.parametrize("wrap", [lambda f: f, ab.compile], ids=["eager", "compiled"])
def test_second_derivatives(target, wrap):
    xp, x = ab.backend_of(target).namespace, ab.to(np.float32([1, -2]), target)
    slope = ab.value_and_grad(wrap(cube))
    close(ab.value_and_grad(lambda a: xp.sum(slope(a)[1]["0"]))([x])[1]["0"], [6, -12])


def test_the_outer_derivative_reaches_through_a_closure(target):
    xp, x = ab.backend_of(target).namespace, ab.to(np.float32([1, -2]), target)

    def outer(a):
        value, grads = ab.value_and_grad(ab.compile(lambda b: cube(b) * xp.sum(a[0])))([x])
        return value + xp.sum(grads["0"])

    close(ab.value_and_grad(outer)([x])[1]["0"], [8, 8])


def test_a_whole_compiled_step_is_the_eager_one(target):
    (eager, ids), fast = ab.to((Model(), IDS), target), ab.compile(step)
    compiled, alone = eager, ab.compile(ab.value_and_grad(loss))
    for _ in range(3):
        expected = ab.to(ab.value_and_grad(loss)(eager, ids)[1], "numpy")
        close(alone(eager, ids)[1]["embed.weight"], expected["embed.weight"])
        (value, eager), (same, compiled) = step(eager, ids), fast(compiled, ids)
        close(same, float(value))
    assert value < loss(Model(), IDS)
    assert list(compiled.parameters()) == list(Model().parameters())


@pytest.fixture
def graphs(monkeypatch):
    graphs, compiler = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda f: compiler(f, backend=backend, fullgraph=True))
    return graphs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_step_that_goes_to_torchs_compiler_keeps_its_tie_and_stops_compiling(graphs, monkeypatch):
    from arraybridge_torch.gradients import compiled

    # As on an accelerator.
    monkeypatch.setattr("arraybridge.Program.traced", lambda self: self.whole(compiled))
    (eager, ids), fast = ab.to((Model(), IDS), "torch:cpu"), ab.compile(step)
    model = eager
    for _ in range(4):
        eager, model = step(eager, ids)[1], fast(model, ids)[1]
    torch.testing.assert_close(model.parameters(), eager.parameters())
    assert len(graphs) == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_is_compiled_once_for_all_steps(graphs):
    model, ids = ab.to((Model(), IDS), "torch:cpu")
    model = ab.compile(model)
    for _ in range(3):
        grads = ab.value_and_grad(loss)(model, ids)[1]
    assert len(graphs) == 1
    close(next(iter(grads.values())), differences(Model(), "embed.weight"))


def test_vmap_gives_a_gradient_for_each_sample():
    model, ids = ab.to((Model(), IDS), "torch:cpu")
    expected, grads = differences(Model(), "embed.weight"), ab.value_and_grad(loss)
    close(torch.vmap(lambda ids: grads(model, ids))(ids[None])[1]["embed.weight"][0], expected)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("asks", [False, True])
def test_tensors_are_untouched_and_a_graph_is_kept_only_on_request(mode, asks):
    x = torch.tensor([1.0, -2.0], requires_grad=asks)
    with mode():
        value, grads = ab.value_and_grad(cube)([x])
    close(grads["0"], [3, 12])
    assert (x.requires_grad, x.grad) == (asks, None)
    assert value.requires_grad == grads["0"].requires_grad == (asks and mode is torch.enable_grad)


def test_gradients_can_be_scaled_in_place():
    arrays = [torch.ones(2) for _ in range(3)]
    _, grads = ab.value_and_grad(lambda a: (2 * (a[0] + a[1])).square().sum() + a[2].sum())(arrays)
    for grad in grads.values():
        grad *= 0.5
    close(torch.stack([*grads.values()]), [[8, 8], [8, 8], [0.5, 0.5]])


@pytest.mark.parametrize(
    ("function", "only", "error", "words"),
    [
        (lambda m: m.mix.bias, None, ab.ShapeError, r"shape \(4,\), but must be a scalar"),
        (lambda m: (m.mix.bias[0], 1), None, TypeError, "loss alone.*not a tuple"),
        (lambda m: m.order[0], None, TypeError, "floating, not int32"),
        (loss, lambda name: "lora" in name, ValueError, "selects nothing.*mix.weight"),
        (loss, lambda name: "head" in name, ValueError, "head.weight goes by the name embed.w"),
        (loss, ["mix.bias"], TypeError, "only must be a function"),
    ],
)
def test_errors_name_the_cause(target, function, only, error, words):
    with pytest.raises(error, match=words):
        ab.value_and_grad(function, only=only)(ab.to(Model(), target))


def test_what_cannot_be_trained_is_refused():
    for function in ab.value_and_grad(loss), ab.compile(ab.value_and_grad(loss)):
        with pytest.raises(TypeError, match=r"numpy has no gradients.*jax:cpu.*torch:cpu"):
            function(Model(), IDS)
    with pytest.raises(ValueError, match="holds nothing to train"):
        ab.value_and_grad(cube)([torch.arange(2)])
    with pytest.raises(TypeError, match="0 is on torch and 1 on numpy"):
        ab.value_and_grad(cube)([torch.ones(2), np.ones(2)])
    with pytest.raises(TypeError, match="Linear that holds arrays"):
        ab.value_and_grad(cube)([torch.ones(2), torch.nn.Linear(2, 2)])
