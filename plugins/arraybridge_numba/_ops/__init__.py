"""For each operation: a planner, which reads layouts, and the kernels that it chooses among.

A planner gets a `Plan`, the operands' layouts and the options. It declines by adding no step.
"""

from collections.abc import Callable

from .activations import plan_gelu, plan_silu
from .attention import plan_attention
from .norms import plan_layer_norm, plan_rms_norm
from .products import plan_linear, plan_matmul, plan_quantized_linear
from .rope import plan_rope
from .softmax import plan_softmax

PLANNERS: dict[str, tuple[Callable[..., None], int]] = {
    "attention": (plan_attention, 4),
    "gelu": (plan_gelu, 1),
    "layer_norm": (plan_layer_norm, 3),
    "linear": (plan_linear, 3),
    "matmul": (plan_matmul, 2),
    "quantized_linear": (plan_quantized_linear, 4),
    "rms_norm": (plan_rms_norm, 2),
    "rope": (plan_rope, 2),
    "silu": (plan_silu, 1),
    "softmax": (plan_softmax, 2),
}
"""Each planner, and how many operands it takes."""
