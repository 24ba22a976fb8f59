"""Write model code once, run it on any array library, and prove that the answers agree."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from ._backends.adapter import adapt_namespace
from ._backends.backend import Backend, BackendSpec
from ._backends.hooks import hookimpl
from ._backends.kernel import Kernel
from ._backends.loading import TargetError, use_plugin
from ._backends.registry import is_array
from ._backends.targets import backend_of, namespace, synchronize, target_of, targets
from ._base.quiet import quiet
from ._base.types import Array, Namespace
from ._calls.observers import explain
from ._calls.operation import Operation, operation, portable
from ._calls.shapes import ShapeError, assert_shape, broadcast_shapes
from ._layers.basic import Embedding, LayerNorm, Linear, RMSNorm
from ._layers.beside import beside
from ._layers.cache import KVCache
from ._layers.experts import ExpertLinear
from ._layers.fill import fill
from ._layers.images import BatchNorm, Conv, GroupNorm
from ._layers.initial import blank, parameter
from ._layers.lora import LoRA
from ._layers.module import Module
from ._layers.parts import Parts
from ._layers.quantized import QuantizedEmbedding, QuantizedExpertLinear, QuantizedLinear, quantize
from ._layers.to import to
from ._ops.activations import gelu, relu, sigmoid, silu
from ._ops.attention import attention
from ._ops.channel_norms import batch_norm, group_norm
from ._ops.conv import conv
from ._ops.cross_entropy import cross_entropy
from ._ops.embedding import embedding
from ._ops.experts import expert_linear
from ._ops.heads import merge_heads, split_heads
from ._ops.linear import linear, matmul
from ._ops.norms import layer_norm, rms_norm
from ._ops.pools import avg_pool, max_pool
from ._ops.quantized import quantized_linear
from ._ops.rope import rope
from ._ops.softmax import log_softmax, softmax
from ._ops.top_k import top_k

__version__ = "0.1.0"

__all__ = [
    "Array", "Backend", "BackendSpec", "BatchNorm", "Conv", "Embedding", "ExpertLinear",
    "FileFormatError", "Graph", "GroupNorm", "KVCache", "Kernel", "LayerNorm", "Linear", "LoRA",
    "Module", "Namespace", "Node", "Operation", "Parts", "Program", "QuantizedEmbedding",
    "QuantizedExpertLinear", "QuantizedLinear", "RMSNorm", "ShapeError", "TargetError",
    "TraceError", "Value", "adapt_namespace", "assert_shape", "attention", "avg_pool", "backend_of",
    "batch_norm", "beside", "blank", "broadcast_shapes", "compare", "compile", "conv",
    "cross_entropy", "crosscheck", "embedding", "expert_linear", "explain", "fill", "gelu",
    "group_norm", "hookimpl", "is_array", "layer_norm", "linear", "load", "log_softmax", "matmul",
    "max_pool", "merge_heads", "namespace", "operation", "parameter", "portable", "profile",
    "quantize", "quantized_linear", "quiet", "record", "relu", "rms_norm", "rope", "save",
    "sigmoid", "silu", "softmax", "split_heads", "summary", "synchronize", "target_of", "targets",
    "to", "top_k", "use_plugin", "value_and_grad",
]  # fmt: skip

# What these import for files and tables would double the time to import.
_TOOLS = {
    "compile": "._trace.compile",
    "value_and_grad": "._trace.gradients",
    "Graph": "._trace.graph",
    "Node": "._trace.graph",
    "Value": "._trace.graph",
    "Program": "._trace.program",
    "TraceError": "._trace.graph",
    "load": "._layers.checkpoint",
    "save": "._layers.save",
    "FileFormatError": "._base.tensor_files",
    "compare": "._verify.compare.models",
    "crosscheck": "._verify.crosscheck.crosscheck",
    "record": "._verify.recordings.record",
    "profile": "._measure.profile",
    "summary": "._measure.summary",
}

if TYPE_CHECKING:
    from ._base.tensor_files import FileFormatError
    from ._layers.checkpoint import load
    from ._layers.save import save
    from ._measure.profile import profile
    from ._measure.summary import summary
    from ._trace.compile import compile
    from ._trace.gradients import value_and_grad
    from ._trace.graph import Graph, Node, TraceError, Value
    from ._trace.program import Program
    from ._verify.compare.models import compare
    from ._verify.crosscheck.crosscheck import crosscheck
    from ._verify.recordings.record import record
else:

    def __getattr__(name: str) -> Any:
        if name not in _TOOLS:
            raise AttributeError(f"module 'arraybridge' has no attribute {name!r}")
        return getattr(_import_module(_TOOLS[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
