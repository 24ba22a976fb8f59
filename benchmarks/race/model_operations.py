"""The row for the operations of image, speech and mixture-of-experts models."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .contenders import EPS, onnx_session
from .operations import ORT
from .rules import US, Entry, Figures, Goal, Row, draw, mean_speedup, timed, worst_speedup


class Call(NamedTuple):
    op: str
    shape: tuple[int, ...]
    size: int = 0  # of a kernel or a window, the k of top_k, or the number of experts
    outputs: int = 0
    stride: int = 1
    groups: int = 1
    dilation: int = 1

    @property
    def label(self) -> str:
        named = zip(self._fields[2:], self[2:], strict=True)
        given = [f"{name} {n}" for name, n in named if n != self._field_defaults[name]]
        return ", ".join([f"{self.op} {' x '.join(map(str, self.shape))}", *given])

    @property
    def padding(self) -> int:
        """Windows that overlap are centred on their inputs."""
        return self.size // 2 * self.dilation if self.stride < self.size else 0

    def arguments(self) -> list[np.ndarray]:
        x, channels = draw(0, *self.shape), self.shape[1]
        vectors = [draw(seed, self.outputs or channels) for seed in (1, 2, 3, 4)]
        indices = np.random.default_rng(0).integers
        match self.op:
            case "conv":
                kernel = [self.size] * (x.ndim - 2)
                return [x, draw(5, self.outputs, channels // self.groups, *kernel), vectors[0]]
            case "batch_norm":
                return [x, vectors[0], vectors[1] + 4, *vectors[2:]]
            case "group_norm":
                return [x, *vectors[:2]]
            case "expert_linear":
                experts = indices(0, self.size, len(x)) if len(x) > 4 else np.arange(len(x))
                return [x, draw(5, self.size, channels, self.outputs), experts]
            case "cross_entropy":
                return [x, indices(0, channels, len(x))]
            case "attention":
                return [x / 3, draw(1, *self.shape), draw(2, *self.shape)]
        return [x]

    def visible(self) -> np.ndarray:
        """The peers have no window, so they get attention's as a mask."""
        tokens = self.shape[-2]
        return np.tri(tokens, dtype=bool) & ~np.tri(tokens, k=-self.size, dtype=bool)


def _values(result: Any) -> np.ndarray:
    return np.asarray(result[0] if isinstance(result, tuple) else result)


def on_arraybridge(call: Call) -> Entry:
    import arraybridge as ab

    x, *rest = call.arguments()
    window: dict[str, Any] = {"stride": call.stride, "padding": call.padding}
    options = {
        "conv": window | {"dilation": call.dilation, "groups": call.groups},
        "max_pool": window | {"size": call.size},
        "avg_pool": window | {"size": call.size},
        "top_k": {"k": call.size},
        "attention": {"causal": True, "window": call.size},
    }.get(call.op, {})
    groups = [call.groups] * (call.op == "group_norm")
    return timed(partial(getattr(ab, call.op), x, *groups, *rest, **options), _values)


def _each_expert(x: Any, weights: Any, experts: Any) -> Any:
    """The loop that transformers runs."""
    result = x.new_empty(len(x), weights.shape[2])
    for expert in experts.unique().tolist():
        (rows,) = (experts == expert).nonzero(as_tuple=True)
        result[rows] = x[rows] @ weights[expert]
    return result


def _torch_call(call: Call, dtype: type) -> Callable[[], Any]:
    import torch
    import torch.nn.functional as F

    arrays = (x.astype(dtype) if x.dtype.kind == "f" else x for x in call.arguments())
    x, *rest = (torch.from_numpy(x).clone() for x in arrays)
    match call.op:
        case "conv":
            settings = call.stride, call.padding, call.dilation, call.groups
            return partial(getattr(F, f"conv{x.ndim - 2}d"), x, *rest, *settings)
        case "max_pool" | "avg_pool":
            pool = getattr(F, f"{call.op}{x.ndim - 2}d")
            return partial(pool, x, call.size, call.stride, call.padding)
        case "group_norm":
            return partial(F.group_norm, x, call.groups, *rest)
        case "top_k":
            return partial(torch.topk, x, call.size)
        case "expert_linear":
            return partial(_each_expert, x, *rest)
        case "cross_entropy":
            return partial(F.cross_entropy, x, rest[0], reduction="none")
        case "attention":
            mask = torch.from_numpy(call.visible())
            return partial(F.scaled_dot_product_attention, x, rest[0], rest[1], mask)
    return partial(getattr(F, call.op), x, *rest)


def on_torch(call: Call) -> Entry:
    return timed(_torch_call(call, np.float32), _values)


def reference(call: Call) -> np.ndarray:
    """torch in float64, which takes none of its float32 kernels."""
    return _values(_torch_call(call, np.float64)())


def on_onnxruntime(call: Call) -> Entry:
    from onnx.helper import make_node

    x, *rest = call.arguments()
    axes, names = x.ndim - 2, list("abcd"[: len(rest)])
    inputs, constants = {"x": x}, dict(zip(names, rest, strict=True))
    window = {
        "kernel_shape": [call.size] * axes,
        "strides": [call.stride] * axes,
        "pads": [call.padding] * 2 * axes,
    }
    kind, settings = {
        "conv": ("Conv", window | {"dilations": [call.dilation] * axes, "group": call.groups}),
        "max_pool": ("MaxPool", window),
        "avg_pool": ("AveragePool", window | {"count_include_pad": 1}),
        "batch_norm": ("BatchNormalization", {"epsilon": EPS}),
        "group_norm": ("GroupNormalization", {"epsilon": EPS, "num_groups": call.groups}),
        "top_k": ("TopK", {}),
        "expert_linear": ("Squeeze", {}),
        "cross_entropy": ("SoftmaxCrossEntropyLoss", {"reduction": "none"}),
    }.get(call.op, (call.op.capitalize(), {}))
    names, outputs, nodes = ["x", *names], ["y"], []
    match call.op:
        case "batch_norm":
            names = list("xcdab")
        case "top_k":
            names, outputs, constants = ["x", "k"], ["y", "i"], {"k": np.array([call.size])}
        case "expert_linear":
            names, inputs = ["products"], {"x": x[:, None], "b": constants.pop("b")}
            nodes = [make_node("Gather", ["a", "b"], ["w"]), make_node("MatMul", ["x", "w"], names)]
        case "attention":
            names, inputs, constants = [*names, "m"], inputs | constants, {"m": call.visible()}
    return onnx_session([*nodes, make_node(kind, names, outputs, **settings)], inputs, constants)


_WINDOWED = [Call("attention", (1, 8, tokens, 64), 128) for tokens in (512, 2048)]
_EXPERTS = [Call("expert_linear", (4, 512), experts, 256) for experts in (4, 64)]
_CALLS = [
    Call("conv", (1, 3, 224, 224), 7, 64, stride=2),
    Call("conv", (1, 64, 56, 56), 3, 64),
    Call("conv", (1, 64, 56, 56), 1, 256),
    Call("conv", (1, 128, 56, 56), 3, 128, stride=2),
    Call("conv", (1, 512, 28, 28), 1, 1024, stride=2),
    Call("conv", (1, 1024, 14, 14), 1, 256),
    Call("conv", (1, 512, 7, 7), 3, 512),
    Call("conv", (8, 128, 28, 28), 3, 128),
    Call("conv", (8, 512, 7, 7), 1, 2048),
    Call("conv", (1, 8, 16, 16), 3, 16),
    Call("conv", (1, 3, 224, 224), 16, 768, stride=16),
    Call("conv", (1, 128, 33, 33), 3, 128, dilation=6),
    Call("conv", (1, 256, 28, 28), 3, 256, groups=32),
    Call("conv", (1, 144, 56, 56), 3, 144, stride=2, groups=144),
    Call("conv", (1, 384, 14, 14), 7, 384, groups=384),
    Call("conv", (1, 80, 3000), 3, 384),
    Call("conv", (1, 384, 3000), 3, 384, stride=2),
    Call("conv", (1, 16, 8, 28, 28), 3, 32),
    Call("max_pool", (1, 64, 112, 112), 3, stride=2),
    Call("max_pool", (1, 16, 16, 16), 2, stride=2),
    Call("avg_pool", (8, 128, 28, 28), 2, stride=2),
    Call("avg_pool", (1, 2048, 7, 7), 7, stride=7),
    *(
        Call(op, shape, groups=32 if op == "group_norm" else 1)
        for op in ("batch_norm", "group_norm", "relu", "sigmoid")
        for shape in ((1, 512, 7, 7), (2, 256, 56, 56))
    ),
    Call("top_k", (128, 64), 4),
    Call("top_k", (4, 50_000), 50),
    *_EXPERTS,
    Call("expert_linear", (256, 512), 64, 256),
    Call("cross_entropy", (256, 100)),
    Call("cross_entropy", (128, 50_000)),
    *_WINDOWED,
]


def _growth(small: Call, large: Call) -> Callable[[Figures], float]:
    return lambda figures: figures[large.label][US] / figures[small.label][US]


row = Row(
    name="model-operations",
    title="Convolutions, pools and the other operations of models on NumPy arrays",
    method="Each peer gets arrays of its own kind, and ONNX Runtime repacks the weights before the "
    "timing. Neither peer has `expert_linear` or a window for attention: torch loops over the "
    "chosen experts, ONNX Runtime gathers their weights, and both get the window as a mask.",
    cases={call.label: call for call in _CALLS},
    contenders={US: on_arraybridge, "torch": on_torch, ORT: on_onnxruntime},
    reference=reference,
    goals=[
        Goal("torch, geometric mean", mean_speedup("torch"), 1.5),
        Goal(f"{ORT}, geometric mean", mean_speedup(ORT)),
        Goal("the faster peer, worst case", worst_speedup("torch", ORT), 0.8),
        Goal("itself, under a window, with four times the tokens", _growth(*_WINDOWED), at_most=5),
        Goal("itself, with 4 experts chosen of 64 and not of 4", _growth(*_EXPERTS), at_most=1.25),
    ],
)
