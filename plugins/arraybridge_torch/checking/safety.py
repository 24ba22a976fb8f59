"""Which calls a file may ask for: those that only compute, on arguments that fit their results."""

import math

import torch
from torch import Tag
from torch._ops import OpOverload

from arraybridge.testing import OperatorCall

from . import calls
from .arithmetic import functional, is_direct
from .formulas import FORMULAS
from .judge import examine
from .tensors import undisturbed
from .watch import is_random, is_uninitialised, is_view

_PURE_TAGS = {Tag.core, Tag.pointwise, Tag.reduction}
_PURE = """
addbmm addmv addr baddbmm _addmm_activation _safe_softmax _softmax_backward_data
_log_softmax_backward_data native_batch_norm native_batch_norm_backward _fused_rms_norm
_fused_rms_norm_backward cudnn_batch_norm cudnn_batch_norm_backward native_dropout_backward
nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward mse_loss mse_loss_backward
smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward binary_cross_entropy
binary_cross_entropy_backward binary_cross_entropy_with_logits slice_backward select_backward
diagonal_backward unfold_backward gelu_backward elu_backward leaky_relu_backward hardtanh_backward
hardswish hardswish_backward hardsigmoid_backward softplus_backward mish_backward glu glu_backward
log_sigmoid_forward _prelu_kernel _prelu_kernel_backward stack tril triu roll eye linspace trace
index_add index_copy index_fill masked_select masked_fill isin cumprod logcumsumexp cummax cummin
median searchsorted bucketize histc im2col col2im pixel_shuffle pixel_unshuffle avg_pool3d_backward
upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
upsample_bicubic2d upsample_nearest2d_backward upsample_bilinear2d_backward
upsample_bicubic2d_backward reflection_pad1d_backward reflection_pad2d_backward _fft_c2c
_weight_norm_interface complex polar linalg_cross allclose diag_embed diagonal_scatter rot90 vdot
masked_scatter_backward log_sigmoid_backward hardshrink_backward softshrink_backward _unique2
unique_consecutive adaptive_max_pool2d replication_pad1d replication_pad1d_backward
replication_pad2d_backward _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_nearest_exact2d
linalg_inv_ex linalg_cholesky_ex linalg_qr _linalg_solve_ex _linalg_det unsafe_split
"""
_UNCHECKED = (
    "_embedding_bag", "_unsafe_index", "_unsafe_index_put", "_index_put_impl", "resize_",
    "mkldnn_rnn_layer",
)  # fmt: skip
"""Their kernels may trust an index or a size."""
_BY_VALUE = (
    "_local_scalar_dense",
    "equal",
    "allclose",
    "nonzero",
    "masked_select",
    "_unique2",
    "unique_consecutive",
)
"""These cannot run without values. Their results are no larger than their operands."""
_SMALL = 1 << 20


def _is_pure(func: OpOverload) -> bool:
    if func._schema.is_mutable and (pure := functional(func)):
        func = pure
    name = calls.name_of(func)
    if name.startswith("_foreach_"):  # they are judged by the operator that they apply
        return not func._schema.is_mutable
    known = _PURE_TAGS & {*func.tags} or is_direct(func) or name in (*FORMULAS, *_PURE.split())
    return bool(known) and name not in _UNCHECKED and not is_uninitialised(func)


def obstacle(call: OperatorCall, values: bool = False) -> str:
    """With ``values``, the reference must accept the call too, which checks its indices."""
    func = calls.lookup(call.op)
    if func is None:
        return "this torch has no such operator"
    plain_view = func.is_view and not calls.name_of(func).startswith("_")
    if not (plain_view and call.fault if is_view(func) else _is_pure(func)):
        return "it is not among the operators that a file may ask for"
    if any(stride < 0 for strides in call.strides.values() for stride in strides):
        return "torch has no negative strides"
    try:
        with undisturbed():
            why = _misfit(func, call)
        if not (why or plain_view) and (values or call.fault):
            examine(call)  # any other call is judged before it is run
        return why
    except Exception as error:
        return f"torch refuses its arguments: {str(error).partition(chr(10))[0]:.200}"


def _agree(name: str, named: calls.Named) -> bool:
    """What some fused kernels take on trust, and their formulas would broadcast."""
    shapes = {k: x.shape for k, x in named.items() if isinstance(x, torch.Tensor)}
    if "attention" in name:
        q, k, v = (shapes[key] for key in ("query", "key", "value"))
        results = [shapes[key] for key in ("out", "grad_out", "grad_out_") if key in shapes]
        sums = shapes.get("logsumexp", q)
        fits = all(shape == (*q[:3], v[3]) for shape in results) and sums[:2] == q[:2]
        return fits and sums[2] >= q[2] and k[:3] == v[:3] and (q[0], q[3]) == (k[0], k[3])
    if "_norm" not in name or "input" not in shapes:
        return True
    x, sizes = shapes["input"], {k: math.prod(shape) for k, shape in shapes.items()}
    width = math.prod(named["normalized_shape"]) if "normalized_shape" in named else x[1]
    rows = x[0] * named["group"] if "group" in named else sizes["input"] // max(width, 1)
    due = {"input": sizes["input"], "mean": rows, "rstd": rows}
    due |= dict.fromkeys(("grad_out", "grad_output"), sizes["input"])
    unused = () if named.get("train", True) else ("save_mean", "save_invstd", "save_var")
    return all(
        n == due.get(k, width) for k, n in sizes.items() if k not in (*unused, "reserveSpace")
    )


def _misfit(func: OpOverload, call: OperatorCall) -> str:
    named = calls.outline(call)
    if is_random(func, named):
        return "it is random"
    if is_view(func):
        return ""
    if not _agree(calls.name_of(func), named):
        return "its operands' shapes do not agree"
    if not call.arrays:
        named |= {"device": torch.device("meta")} if "device" in calls.parameters(func) else {}
    masks = [x for x in calls.tensors_in(named.get("indices")) if x.dtype == torch.bool]
    if masks or calls.name_of(func) in _BY_VALUE:
        return ""
    if calls.name_of(func) == "_grouped_mm":  # without values, torch allows bfloat16 alone
        x, w, ends = named["self"], named["mat2"], named.get("offs")
        groups = 1 if x.ndim != w.ndim else len(x if ends is None else ends)
        shapes: list[tuple[int, ...]] = [(groups, x.shape[-2], w.shape[-1])]
    else:
        shapes = [tuple(x.shape) for x in calls.tensors_in(calls.invoke(func, named))]
    most = max(_SMALL, 16 * max(x.size for x in (*call.result, *call.arrays.values())))
    vast = [shape for shape in shapes if math.prod(shape) > most]
    return f"its result is far too small, where {vast[0]} is due" if vast else ""
