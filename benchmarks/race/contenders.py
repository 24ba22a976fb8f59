"""Each library's own way to run an operation. A library is imported only in its own process."""

import itertools
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from arraybridge._measure.clock import seconds

from .rules import Absent, Entry, draw, timed

EPS = 1e-5
ROW_OPERATIONS = ("softmax", "log_softmax", "layer_norm", "rms_norm", "gelu", "silu")


class Work(NamedTuple):
    """One call: an operation, the shape of its first argument, and its weight's other size."""

    op: str
    shape: tuple[int, ...]
    outputs: int = 0
    layout: str = "in_out"

    @property
    def label(self) -> str:
        label = f"{self.op} {' x '.join(map(str, self.shape))}"
        if self.op == "linear":
            return f"{label} to {self.outputs}, {self.layout}"
        return f"{label} by {self.outputs}" if self.outputs else label

    def arguments(self) -> list[np.ndarray]:
        width = self.shape[-1]
        if self.op == "embedding":
            ids = np.random.default_rng(0).integers(0, self.outputs, self.shape[:-1])
            return [ids, _weight(self.outputs, width)]
        x = draw(0, *self.shape)
        if self.op == "attention":
            keys = (self.shape[0], self.shape[1] // 3, *self.shape[2:])
            return [x / 3, draw(1, *keys), draw(2, *keys)]
        if self.op in ("linear", "matmul"):
            sizes = (width, self.outputs)
            weight = _weight(*sizes) if self.layout == "in_out" else _weight(*sizes[::-1]).T
            return [x, weight, draw(2, self.outputs)][: 3 if self.op == "linear" else 2]
        vectors = {"layer_norm": 2, "rms_norm": 1}.get(self.op, 0)
        return [x, *(draw(seed + 1, width) for seed in range(vectors))]


def labelled(*works: Work) -> dict[str, Work]:
    return {work.label: work for work in works}


_weight = lru_cache(maxsize=1)(partial(draw, 1))


def _formulas(xp: Any, special: Any) -> dict[str, Callable[..., Any]]:
    """SciPy's functions where it has them, and the plain formula elsewhere. CuPy mirrors both."""

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + EPS) * weight + bias

    return {
        "softmax": partial(special.softmax, axis=-1),
        "log_softmax": partial(special.log_softmax, axis=-1),
        "layer_norm": layer_norm,
        "rms_norm": lambda x, w: x / xp.sqrt((x * x).mean(-1, keepdims=True) + EPS) * w,
        "gelu": lambda x: x * special.ndtr(x),
        "silu": lambda x: x * special.expit(x),
        "linear": lambda x, weight, bias: x @ weight + bias,
        "matmul": xp.matmul,
        "embedding": lambda ids, table: table[ids],
    }


def reference(work: Work) -> np.ndarray:
    """The formulas in float64."""
    import scipy.special

    args = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in work.arguments()]
    if work.op != "attention":
        return _formulas(np, scipy.special)[work.op](*args)
    q, k, v = args
    for head, start in itertools.product(range(q.shape[1]), range(0, q.shape[2], 512)):
        rows = q[0, head, start : start + 512]
        keys, values = (x[0, head // 3, : start + len(rows)] for x in (k, v))
        seen = np.tri(len(rows), len(keys), start, dtype=bool)
        scores = np.where(seen, rows @ keys.T / q.shape[-1] ** 0.5, -np.inf)
        rows[...] = scipy.special.softmax(scores, -1) @ values
    return q


def on_scipy(work: Work) -> Entry:
    import scipy.special

    return timed(partial(_formulas(np, scipy.special)[work.op], *work.arguments()))


def public_call(work: Work, target: str) -> Callable[[], Any]:
    """arraybridge's call. A `linear` goes through the layer."""
    import arraybridge as ab

    try:
        args = [ab.to(x, target) for x in work.arguments()]
    except ab.TargetError as error:
        raise Absent(str(error)) from None
    if work.op == "linear":
        return partial(ab.Linear.from_weights(*args[1:], layout="in_out"), args[0])
    options: dict[str, Any] = {"eps": EPS} if work.op.endswith("norm") else {}
    options |= {"causal": True} if work.op == "attention" else {}
    return partial(getattr(ab, work.op), *args, **options)


def on_arraybridge(work: Work, target: str = "numpy") -> Entry:
    return timed(public_call(work, target))


def _torch_call(work: Work, device: str) -> Callable[[], Any]:
    import torch
    import torch.nn.functional as F

    x, *rest = [torch.from_numpy(x).to(device, copy=True) for x in work.arguments()]
    if work.op == "linear":
        return partial(F.linear, x, rest[0].T, rest[1])
    if work.op.endswith("norm"):
        return partial(getattr(F, work.op), x, x.shape[-1:], *rest, eps=EPS)
    if work.op == "attention":
        k, v = rest
        return partial(F.scaled_dot_product_attention, x, k, v, is_causal=True, enable_gqa=True)
    if work.op.endswith("softmax"):
        return partial(getattr(torch, work.op), x, -1)
    return partial(getattr(torch if work.op == "matmul" else F, work.op), x, *rest)


def on_torch(work: Work) -> Entry:
    return timed(_torch_call(work, "cpu"))


def on_jax(work: Work) -> Entry:
    import jax

    nn = jax.nn
    function = {
        "softmax": nn.softmax,
        "log_softmax": nn.log_softmax,
        "layer_norm": lambda x, weight, bias: nn.standardize(x, epsilon=EPS) * weight + bias,
        "rms_norm": lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPS) * w,
        "gelu": partial(nn.gelu, approximate=False),
        "silu": nn.silu,
    }[work.op]
    compiled, args = jax.jit(function), jax.device_put(work.arguments(), jax.devices("cpu")[0])
    return timed(lambda: compiled(*args).block_until_ready())


def on_onnxruntime(work: Work) -> Entry:
    """A graph of the one operation. Its weights are constants."""
    from onnx import helper

    x, *constants = work.arguments()
    names = ["x", "w", "b"][: 1 + len(constants)]
    node = helper.make_node
    nodes = {
        "softmax": [node("Softmax", names, ["y"])],
        "log_softmax": [node("LogSoftmax", names, ["y"])],
        "layer_norm": [node("LayerNormalization", names, ["y"], epsilon=EPS)],
        "rms_norm": [node("RMSNormalization", names, ["y"], epsilon=EPS)],
        "gelu": [node("Gelu", names, ["y"])],
        "silu": [node("Sigmoid", names, ["t"]), node("Mul", ["x", "t"], ["y"])],
        "linear": [node("MatMul", ["x", "w"], ["t"]), node("Add", ["t", "b"], ["y"])],
    }[work.op]
    return onnx_session(nodes, {"x": x}, dict(zip(names[1:], constants, strict=True)))


def onnx_session(
    nodes: list[Any], inputs: dict[str, np.ndarray], constants: dict[str, np.ndarray]
) -> Entry:
    """Time a graph whose result is called y. The session packs the constants ahead."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        nodes,
        "race",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 23)])
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return timed(lambda: session.run(["y"], inputs)[0])


def _cupy() -> Any:
    import cupy

    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        raise Absent("this machine has no CUDA GPU") from None
    return cupy


def _queued(
    run: Callable[[], Any], wait: Callable[[], Any], to_host: Any, depth: int = 10
) -> Entry:
    """A GPU's entry. Several calls share one wait, so that the wait's own cost is small."""

    def burst() -> None:
        for _ in range(depth):
            run()
        wait()

    return Entry(lambda: to_host(run()), lambda: seconds(burst) / depth)


def on_arraybridge_cupy(work: Work) -> Entry:
    cupy = _cupy()
    return _queued(public_call(work, "cupy"), cupy.cuda.Device().synchronize, cupy.asnumpy)


def on_cupy(work: Work) -> Entry:
    cupy = _cupy()
    import cupyx.scipy.special

    function = _formulas(cupy, cupyx.scipy.special)[work.op]
    run = partial(function, *map(cupy.asarray, work.arguments()))
    return _queued(run, cupy.cuda.Device().synchronize, cupy.asnumpy)


def gpu_copy(work: Work) -> Entry:
    """The least that any row operation must do. It has no answer to check."""
    cupy = _cupy()
    x = cupy.asarray(work.arguments()[0])
    return _queued(x.copy, cupy.cuda.Device().synchronize, lambda result: {})


def on_torch_cuda(work: Work) -> Entry:
    import torch

    if not torch.cuda.is_available():
        raise Absent("torch finds no CUDA GPU")
    return _queued(_torch_call(work, "cuda"), torch.cuda.synchronize, lambda result: result.cpu())
