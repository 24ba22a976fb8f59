"""The rows that time one operation at a time."""

from functools import partial

from . import contenders as peers
from .contenders import ROW_OPERATIONS, Work, labelled, on_arraybridge, on_torch, reference
from .rules import US, Entry, Goal, Row, mean_speedup, timed, worst_speedup

ORT = "ONNX Runtime"

_SHAPES = [(4096, 10), (64, 640), (8, 50_000), (512, 1536), (100_000, 24), (1700, 4096)]
_ROW_PEERS = {
    "SciPy": peers.on_scipy,
    "torch": on_torch,
    "jax.jit": peers.on_jax,
    ORT: peers.on_onnxruntime,
}

rows = Row(
    name="rows",
    title="softmax, log_softmax, norms, gelu and silu on NumPy arrays",
    method="Each peer gets arrays of its own kind, so no conversion is timed. SciPy has no norms: "
    "its column holds the plain NumPy formula for them, and uses `ndtr` and `expit` for gelu and "
    "silu.",
    cases=labelled(*(Work(op, shape) for op in ROW_OPERATIONS for shape in _SHAPES)),
    contenders={US: on_arraybridge, **_ROW_PEERS},
    reference=reference,
    goals=[
        *(
            Goal(f"{peer}, geometric mean", mean_speedup(peer), 1.2 if peer == ORT else 2)
            for peer in _ROW_PEERS
        ),
        Goal("the fastest peer, worst case", worst_speedup(*_ROW_PEERS), 0.7),
    ],
)

_LINEAR = {
    US: on_arraybridge,
    "NumPy": peers.on_scipy,
    "torch": on_torch,
    ORT: peers.on_onnxruntime,
}
_LARGE_WEIGHTS = [(4096, 4096, "in_out"), (4096, 4096, "out_in"), (576, 49152, "out_in")]

few_rows = Row(
    name="linear-few",
    title="`Linear`, 2 to 16 rows, large weights",
    method="NumPy computes `x @ W + b`. Everyone gets the weight in the layout shown, and "
    "ONNX Runtime repacks it before the timing.",
    cases=labelled(
        *(
            Work("linear", (count, width), outputs, layout)
            for width, outputs, layout in _LARGE_WEIGHTS
            for count in (2, 4, 8, 16)
        )
    ),
    contenders=_LINEAR,
    reference=reference,
    goals=[
        Goal("the better of NumPy and torch, geometric mean", mean_speedup("NumPy", "torch"), 2),
        Goal("the better of NumPy and torch, worst case", worst_speedup("NumPy", "torch")),
        Goal(f"{ORT}, geometric mean", mean_speedup(ORT), 1),
    ],
)

other_shapes = Row(
    name="linear-other",
    title="`Linear`, other shapes",
    method="The same contenders, from one row to a thousand.",
    cases=labelled(
        Work("linear", (1, 4096), 4096),
        Work("linear", (1, 4096), 4096, "out_in"),
        Work("linear", (1, 576), 1536, "out_in"),
        Work("linear", (32, 64), 64),
        Work("linear", (4096, 64), 10),
        Work("linear", (32, 1024), 1024),
        Work("linear", (48, 6, 640), 640),
        Work("linear", (128, 576), 1536, "out_in"),
        Work("linear", (1024, 1024), 1024),
    ),
    contenders=_LINEAR,
    reference=reference,
    goals=[
        Goal("the better of NumPy and torch, worst case", worst_speedup("NumPy", "torch"), 0.9),
        Goal("the better of NumPy and torch, geometric mean", mean_speedup("NumPy", "torch")),
        Goal(f"{ORT}, geometric mean", mean_speedup(ORT)),
    ],
)


def _quantized(bits: int, work: Work) -> Entry:
    import arraybridge as ab

    x, weight, bias = work.arguments()
    layer = ab.quantize(ab.Linear.from_weights(weight, bias, layout="in_out"), bits)
    return timed(partial(layer, x))


quantized = Row(
    name="quantized",
    title="`Linear`, one row, quantized",
    method="The answers are held against the float weights', to within the rounding of each width.",
    cases=labelled(
        Work("linear", (1, 4096), 11008, "out_in"), Work("linear", (1, 576), 49152, "out_in")
    ),
    contenders={
        "int8": partial(_quantized, 8),
        "int4": partial(_quantized, 4),
        "float32": on_arraybridge,
        "NumPy": peers.on_scipy,
    },
    reference=reference,
    tolerances={"int8": 0.006, "int4": 0.09},
    goals=[
        Goal(
            f"{width} against the faster float32, geometric mean",
            mean_speedup("float32", "NumPy", ours=width),
            target,
        )
        for width, target in (("int8", 3), ("int4", 5))
    ],
    rounds=9,
)

_ATTENTION = [Work("attention", (1, 9, tokens, 64)) for tokens in (128, 512, 2048, 16_384)]

attention = Row(
    name="attention",
    title="Causal `attention` on NumPy arrays",
    method="Nine query heads share three key heads. torch runs `scaled_dot_product_attention`.",
    cases=labelled(*_ATTENTION),
    contenders={US: on_arraybridge, "torch": on_torch},
    reference=reference,
    goals=[Goal("torch, geometric mean", mean_speedup("torch"), 1)],
)

tensors = Row(
    name="tensors",
    title="Operations on torch tensors",
    method="Both contenders get CPU tensors that need no gradient. torch has no fused rope.",
    cases=labelled(
        *(Work(op, _SHAPES[shape]) for op in ROW_OPERATIONS for shape in (0, 1, 3, 5)),
        Work("matmul", (200, 200), 200),
        Work("matmul", (1024, 1024), 1024),
        Work("linear", (1, 576), 1536, "out_in"),
        Work("linear", (128, 576), 1536, "out_in"),
        Work("embedding", (128, 576), 8192),
        Work("embedding", (4096, 576), 8192),
        *_ATTENTION[:2],
    ),
    contenders={US: partial(on_arraybridge, target="torch:cpu"), "torch": on_torch},
    reference=reference,
    goals=[
        Goal("torch's own call, worst case", worst_speedup("torch"), 0.8),
        Goal("torch's own call, geometric mean", mean_speedup("torch")),
    ],
)

gpu = Row(
    name="gpu",
    title="softmax and norms on CuPy arrays",
    method="CuPy's column is `cupyx.scipy.special`, or the plain formula for the norms.",
    cases=labelled(
        *(
            Work(op, shape)
            for op in ROW_OPERATIONS[:4]
            for shape in ((131_072, 128), (8192, 4096), (512, 50_000))
        )
    ),
    contenders={
        US: peers.on_arraybridge_cupy,
        "CuPy": peers.on_cupy,
        "torch": peers.on_torch_cuda,
        "a copy": peers.gpu_copy,
    },
    reference=reference,
    goals=[
        Goal(f"{peer}, geometric mean", mean_speedup(peer), target)
        for peer, target in (("CuPy", 2), ("torch", 1), ("a copy", 0.8))
    ],
)
